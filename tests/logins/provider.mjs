// A real OpenID provider, and a load balancer that takes the nodes in `nodes.txt` in turn.
// It runs beside `node_modules`, and prints their addresses as one line of JSON.

import { readFileSync } from "node:fs";
import { createServer, request as send } from "node:http";
import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from "jose";
import Provider from "oidc-provider";

const AUDIENCE = "urn:belay";
const SECRET = "a secret: with+signs%that/need=escapes";
const GROUPS = { kim: ["plant-ops", "finance-leads"], lee: ["plant-staff"], sam: ["canteen"] };

async function listen(handle) {
  const server = createServer(handle);
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  return server.address().port;
}

let turn = 0;
// Its name differs from the provider's, so that a browser takes the two for different sites.
const consoleUrl = `http://localhost:${await listen((request, response) => {
  const nodes = readFileSync("nodes.txt", "utf8").split(" ");
  const { method, headers } = request;
  const onward = send(`http://${nodes[turn++ % nodes.length]}${request.url}`, { method, headers }, (answer) => {
    answer.pipe(response.writeHead(answer.statusCode, answer.headers));
  });
  request.pipe(onward.on("error", () => response.destroy()));
  response.on("close", () => onward.destroy());
})}`;

let key;
let provider;
let isAway = false;

async function rotate(alg) {
  const { privateKey } = await generateKeyPair(alg, { extractable: true });
  key = { alg, kid: crypto.randomUUID(), privateKey };
  const client = { client_secret: SECRET, id_token_signed_response_alg: alg };
  const service = { grant_types: ["client_credentials"], response_types: [], redirect_uris: [] };
  provider = new Provider(issuer, {
    jwks: { keys: [{ ...(await exportJWK(privateKey)), alg, kid: key.kid, use: "sig" }] },
    clients: [
      { ...client, client_id: "console", redirect_uris: [`${consoleUrl}/auth/callback`] },
      ...Object.keys(GROUPS).map((client_id) => ({ ...client, ...service, client_id })),
    ],
    enabledJWA: { idTokenSigningAlgValues: [alg] },
    cookies: { keys: ["for this test only"] },
    pkce: { required: () => true },
    claims: { profile: ["preferred_username", "groups"], email: ["email"] },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, preferred_username: `${sub}@plant`, groups: GROUPS[sub] }),
    }),
    extraTokenClaims: (_, token) => ({ groups: GROUPS[token.clientId] }),
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (_, audience) => ({
          audience,
          scope: "",
          accessTokenFormat: "jwt",
          jwt: { sign: { alg } },
        }),
      },
    },
  });
}

/** An access token as the provider issues it. */
async function issue({ client, resource = AUDIENCE }) {
  const authorization = `Basic ${btoa(`${client}:${encodeURIComponent(SECRET)}`)}`;
  const body = new URLSearchParams({ grant_type: "client_credentials", resource });
  const answer = await (await fetch(`${issuer}/token`, { method: "POST", headers: { authorization }, body })).json();
  return answer.access_token ?? Promise.reject(new Error(JSON.stringify(answer)));
}

/** A token that the provider would not issue. Its claims are kim's, but for those given. */
async function forge({ signer, ...changed }) {
  const exp = Math.floor(Date.now() / 1000) + 3600;
  const claims = { iss: issuer, aud: AUDIENCE, sub: "kim", groups: GROUPS.kim, exp, ...changed };
  if (signer === "none") return new UnsecuredJWT(claims).encode();
  const signers = {
    stranger: async () => [key.alg, (await generateKeyPair(key.alg)).privateKey],
    shared: () => ["HS256", new TextEncoder().encode(SECRET)],
  };
  const [alg, secret] = (await signers[signer]?.()) ?? [key.alg, key.privateKey];
  return new SignJWT(claims).setProtectedHeader({ alg, kid: key.kid }).sign(secret);
}

/** The provider's own page: it takes any name, and grants all that is asked for. */
async function interact(request, response, url) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = url.searchParams.get("login");
  if (!accountId) return response.setHeader("content-type", "text/html").end('<form><input name="login"></form>');
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  await provider.interactionFinished(request, response, {
    login: { accountId },
    consent: { grantId: await grant.save() },
  });
}

function away(value) {
  isAway = value;
}

const CONTROLS = { issue, forge, rotate, away };

const issuer = `http://127.0.0.1:${await listen(async (request, response) => {
  const url = new URL(request.url, issuer);
  const control = CONTROLS[url.pathname.replace("/test/", "")];
  if (control) return response.end(await control(JSON.parse(Buffer.concat(await request.toArray()))));
  if (isAway) return request.socket.destroy();
  if (url.pathname.startsWith("/interaction/")) return interact(request, response, url);
  provider.callback()(request, response);
})}`;
await rotate("RS256");
console.log(JSON.stringify({ address: new URL(issuer).host, console: consoleUrl, secret: SECRET }));
