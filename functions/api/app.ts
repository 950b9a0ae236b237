import type { Hono } from 'hono';
import { publicKinds } from '../../events/resources.ts';
import { acceptVetted } from '../../shared/accept.ts';
import { rationed } from '../../shared/metrics/rationed.ts';
import { problem } from '../problem.ts';
import type { ApiDeps, Route, RouteEnv } from '../route.ts';
import { createRouter } from '../router.ts';
import { webhookRoutes } from '../webhooks/app.ts';
import { diskRoutes } from './disk-routes.ts';
import { historyRoutes } from './history-routes.ts';
import { hostRoutes } from './host-routes.ts';
import { machineRoutes } from './machine-routes.ts';
import { moveRoutes } from './move-routes.ts';
import { openApiDocument } from './openapi.ts';
import { resourceRoutes } from './resource-routes.ts';
import { rolloutRoutes } from './rollout-routes.ts';
import { strayRoutes } from './stray-routes.ts';

export function readinessRoute({ store, stopping }: ApiDeps): Route {
  // Anybody may ask, and each write waits for the disk.
  const probe = rationed({ factor: 10, leastMs: 500, mostMs: 2000 }, () => store.probe());
  return {
    method: 'GET',
    path: '/readyz',
    summary: 'Whether requests can be recorded',
    access: 'public',
    replies: { 200: { description: 'The Store takes writes, and the process is not shutting down.' } },
    async handle(c) {
      if (stopping.aborted) return problem(c, { status: 503, message: 'this process is shutting down' });
      await Promise.all([store.get('Installation', 'self'), probe()]);
      return c.json({ status: 'ok' });
    },
  };
}

function openApiRoute(routes: Route[]): Route {
  let document: object | undefined;
  const route: Route = {
    method: 'GET',
    path: '/openapi.json',
    summary: 'This document',
    access: 'public',
    replies: { 200: { description: 'OpenAPI 3.1.' } },
    handle(c) {
      document ??= openApiDocument([...routes, route]);
      return c.json(document);
    },
  };
  return route;
}

/** The whole HTTP API, webhooks included. `extraRoutes` are authenticated and documented like its own. */
export function createApi(deps: ApiDeps, extraRoutes: Route[] = []): Hono<RouteEnv> {
  const webhooks = webhookRoutes({ ...deps, publish: (vetted) => acceptVetted(deps, vetted) });
  const routes = [
    ...extraRoutes,
    ...webhooks.filter(({ method, path }) => !extraRoutes.some((own) => own.method === method && own.path === path)),
    ...machineRoutes(deps),
    ...publicKinds.flatMap((kind) => resourceRoutes(deps, kind)),
    ...rolloutRoutes(deps),
    ...moveRoutes(deps),
    ...hostRoutes(deps),
    ...strayRoutes(deps),
    ...diskRoutes(deps),
    ...historyRoutes(deps),
    readinessRoute(deps),
  ];
  return createRouter(deps, [...routes, openApiRoute(routes)]);
}
