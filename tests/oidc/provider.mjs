// A real OpenID Connect provider on loopback: node provider.mjs HOST:PORT CALLBACK_URL
//
// The file `provider.json` in the working folder says who signs in, and what is to be wrong with the next ID token.

import { generateKeyPairSync, sign } from "node:crypto";
import { readFileSync } from "node:fs";

import Provider from "oidc-provider";

const [address, callback] = process.argv.slice(2);
const GROUPS = { alice: ["everyone", "payments"], root: ["admins"], nobody: ["interns"] };
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const [key, foreignKey] = [newKey(), newKey()];
const settings = () => JSON.parse(readFileSync("provider.json", "utf8"));

const provider = new Provider(`http://${address}`, {
  clients: [{ client_id: "daphnis", client_secret: "the-client-secret", redirect_uris: [callback] }],
  jwks: { keys: [{ ...key.export({ format: "jwk" }), kid: "only" }] },
  cookies: { keys: ["for-tests"] },
  claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.org`, email_verified: true, groups: GROUPS[sub] }),
  }),
});

async function signIn(context) {
  const { params } = await provider.interactionDetails(context.req, context.res);
  const accountId = settings().person;
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}

function forge(token, changes, { signer = key, alg = "RS256" } = {}) {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const claims = JSON.parse(Buffer.from(token.split(".")[1], "base64url"));
  const signed = `${encode({ alg, kid: "only" })}.${encode({ ...claims, ...changes })}`;
  return `${signed}.${alg === "none" ? "" : sign("sha256", Buffer.from(signed), signer).toString("base64url")}`;
}

let lastAnswer;
const FAULTS = {
  // This one is only signed again. It shows that the others are refused for their faults, and not for the forging.
  none: (token) => forge(token, {}),
  audience: (token) => forge(token, { aud: "another-client" }),
  issuer: (token) => forge(token, { iss: "https://other.example" }),
  expired: (token) => forge(token, { exp: Math.floor(Date.now() / 1000) - 60 }),
  key: (token) => forge(token, {}, { signer: foreignKey }),
  unsigned: (token) => forge(token, {}, { alg: "none" }),
  subject: (token) => forge(token, { sub: "root" }),
  "old-token": () => lastAnswer.id_token,
};

provider.use(async (context, next) => {
  if (context.path.startsWith("/interaction/")) return signIn(context);
  const { fault } = settings();
  // A careless provider lets a code be used twice.
  if (context.path === "/token" && fault === "old-code") return (context.body = lastAnswer);
  await next();
  if (!context.body?.id_token) return;
  if (fault) context.body.id_token = FAULTS[fault](context.body.id_token);
  lastAnswer = context.body;
});

const [host, port] = address.split(":");
provider.listen(Number(port), host, () => console.log("listening"));
