import type { Hono } from 'hono';
import type { Route, RouteEnv } from '../route.ts';
import { createRouter, healthRoute } from '../router.ts';
import { eventsRoute, type WebhookDeps } from './events-route.ts';
import { queuedClaimRoutes } from './vcluster-routes.ts';

/** The routes that need only `publish`. The API serves them too. */
export const webhookRoutes = (deps: WebhookDeps): Route[] => [
  healthRoute,
  eventsRoute(deps),
  ...queuedClaimRoutes(deps),
];

/** The webhooks on their own, for a runtime that cannot reach the Store. */
export const createWebhooks = (deps: WebhookDeps): Hono<RouteEnv> => createRouter(deps, webhookRoutes(deps));
