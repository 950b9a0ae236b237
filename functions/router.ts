import { Hono } from 'hono';
import { getPath } from 'hono/utils/url';
import { z } from 'zod';
import { REQUEST_ID } from '../events/cloud-events.ts';
import type { Principal } from '../shared/access/principal.ts';
import type { Principals } from '../shared/access/principals.ts';
import { requireScope } from '../shared/admission/authorize.ts';
import type { Logger } from '../shared/logger.ts';
import { Refusal } from '../shared/refusal.ts';
import { problem, problemFor } from './problem.ts';
import { queryOf, type Route, type RouteContext, type RouteEnv } from './route.ts';

export interface RouterDeps {
  principals: Principals;
  log: Logger;
}

const noParameters = z.strictObject({});

export const healthRoute: Route = {
  method: 'GET',
  path: '/healthz',
  summary: 'Whether the process answers',
  access: 'public',
  replies: { 200: { description: 'It does.' } },
  handle: (c) => c.json({ status: 'ok' }),
};

/** Whom the request's bearer token stands for. Throws a 401 `Refusal` if nobody. */
export function bearerOf(c: RouteContext, principals: Principals): Principal {
  const token = /^Bearer +([^ ].*)$/i.exec(c.req.header('authorization') ?? '')?.[1];
  if (!token) throw new Refusal(401, 'send a token in the header "Authorization: Bearer …"');
  const principal = principals.byToken(token);
  if (!principal) throw new Refusal(401, 'the token is not one that this server knows');
  return principal;
}

function serve(c: RouteContext, route: Route, { principals }: RouterDeps): Response | Promise<Response> {
  if (Array.isArray(route.access)) {
    const principal = bearerOf(c, principals);
    c.set('principal', principal);
    principals.throttle(principal);
    requireScope(principal, ...route.access);
    if (!route.query) queryOf(c, noParameters);
  }
  return route.handle(c);
}

const honoPath = (path: string): string => path.replace(/\{(\w+)\}/g, ':$1').replace(/\{(\w+)\+\}/, ':$1{.+}');

/** Plurals come in any letter case, and a last slash means nothing. */
const normalPath = (request: Request): string =>
  getPath(request)
    .replace(/^\/v1\/[^/]+/, (start) => start.toLowerCase())
    .replace(/(?<=.)\/$/, '');

/** Serves routes with what all have in common: a request id, a log line, authentication and problem documents. */
export function createRouter(deps: RouterDeps, routes: Route[]): Hono<RouteEnv> {
  const app = new Hono<RouteEnv>({ getPath: normalPath });
  const requestLog = deps.log.child({}, { redact: [] });

  app.use(async (c, next) => {
    const started = performance.now();
    const given = c.req.header('x-request-id');
    const requestId = given && REQUEST_ID.test(given) ? given : crypto.randomUUID();
    c.set('requestId', requestId);
    c.header('X-Request-Id', requestId);
    await next();
    const { method, path } = c.req;
    const ms = Math.round(performance.now() - started);
    const fields = { requestId, method, path, status: c.res.status, ms, principal: c.get('principal')?.name };
    requestLog[method === 'GET' ? 'debug' : 'info'](fields, 'request');
  });

  for (const route of routes) app.on(route.method, honoPath(route.path), (c) => serve(c, route, deps));
  for (const path of new Set(routes.map((route) => route.path))) {
    const allowed = routes.flatMap((route) => (route.path === path ? [route.method] : [])).join(', ');
    app.all(honoPath(path), (c) => {
      c.header('Allow', allowed);
      return problem(c, { status: 405, message: `${path} takes ${allowed}` });
    });
  }
  app.notFound((c) => problem(c, { status: 404, message: `there is no route ${c.req.path.slice(0, 256)}` }));
  app.onError((error, c) => problemFor(c, error, deps.log));
  return app;
}
