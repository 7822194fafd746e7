// Signs or verifies the card on standard input, with the JavaScript SDK.
import { createPrivateKey, createPublicKey, webcrypto } from "node:crypto";
import { readFileSync } from "node:fs";
import { generateAgentCardSignature, verifyAgentCardSignature } from "@a2a-js/sdk";

// Node 18 has no global of this name.
globalThis.crypto ??= webcrypto;

const [action, alg, keyFile] = process.argv.slice(2);
const key = readFileSync(keyFile, "utf8");
const card = JSON.parse(readFileSync(0, "utf8"));

if (action === "sign") {
  const sign = generateAgentCardSignature(createPrivateKey(key), { alg, kid: "theirs", typ: "JOSE" });
  console.log(JSON.stringify(await sign(card)));
} else {
  const find = (kid) => JSON.parse(key).keys.find((jwk) => jwk.kid === kid);
  await verifyAgentCardSignature(async (kid) => createPublicKey({ key: find(kid), format: "jwk" }))(card);
}
