// Makes the tests' calls with the official JavaScript SDK, and reports what it read.
// It serves the driver protocol of ../README.md.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { inspect, parseArgs } from "node:util";

import { ListTasksRequest, SendMessageRequest, TaskState } from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from "@a2a-js/sdk/client";
import { A2AError, toJsonRpcError } from "@a2a-js/sdk/errors";

const TRANSPORTS = { JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory };
const DEADLINE_MS = 20_000;

class Driver {
  static async connect(target, fetchImpl) {
    const cardResolver = new DefaultAgentCardResolver({ fetchImpl });
    const transports = [new TRANSPORTS[target.binding]({ fetchImpl })];
    // The SDK resolves the card's path as a relative URL, which would drop a last segment.
    const card = await cardResolver.resolve(`${target.url}/`);
    const client = await new ClientFactory({ transports, cardResolver }).createFromAgentCard(card);
    return new Driver(client, card, target.token);
  }

  constructor(client, agentCard, token) {
    this.client = client;
    this.agentCard = agentCard;
    // This SDK leaves it to the application to act on the card's security schemes.
    this.options = { serviceParameters: token ? { Authorization: `Bearer ${token}` } : {} };
  }

  async card() {
    return cardJson(this.agentCard);
  }

  async extended_card() {
    return cardJson(await this.client.getAgentCard(this.options));
  }

  async send({ message, wait, webhook }) {
    const request = sendRequest(message, wait, webhook);
    return taskJson(await this.client.sendMessage(request, this.options));
  }

  stream({ message, webhook }) {
    const request = sendRequest(message, true, webhook);
    return eventsJson(this.client.sendMessageStream(request, this.options));
  }

  subscribe({ task_id }) {
    return eventsJson(this.client.resubscribeTask({ id: task_id }, this.options));
  }

  async get({ task_id }) {
    return taskJson(await this.client.getTask({ id: task_id }, this.options));
  }

  async cancel({ task_id }) {
    return taskJson(await this.client.cancelTask({ id: task_id }, this.options));
  }

  async list_tasks({ context_id, page_size, page_token }) {
    const request = ListTasksRequest.fromJSON({
      contextId: context_id,
      pageSize: page_size,
      pageToken: page_token,
    });
    const page = await this.client.listTasks(request, this.options);
    return { task_ids: page.tasks.map((task) => task.id), next_token: page.nextPageToken };
  }

  async create_webhook({ task_id, webhook }) {
    const config = { taskId: task_id, ...webhook };
    return webhookJson(await this.client.createTaskPushNotificationConfig(config, this.options));
  }

  async get_webhook({ task_id, webhook_id }) {
    const request = { taskId: task_id, id: webhook_id };
    return webhookJson(await this.client.getTaskPushNotificationConfig(request, this.options));
  }

  async list_webhooks({ task_id }) {
    const request = { taskId: task_id };
    const reply = await this.client.listTaskPushNotificationConfig(request, this.options);
    return reply.configs.map(webhookJson);
  }

  async delete_webhook({ task_id, webhook_id }) {
    const request = { taskId: task_id, id: webhook_id };
    await this.client.deleteTaskPushNotificationConfig(request, this.options);
    return null;
  }
}

function sendRequest(message, wait, webhook) {
  return SendMessageRequest.fromJSON({
    message: {
      messageId: randomUUID(),
      role: "ROLE_USER",
      parts: [{ text: message.text }],
      taskId: message.task_id,
      contextId: message.context_id,
    },
    configuration: { returnImmediately: !wait, taskPushNotificationConfig: webhook },
  });
}

function cardJson(card) {
  const schemes = Object.entries(card.securitySchemes ?? {});
  return {
    urls: card.supportedInterfaces.map(({ url }) => url),
    skills: card.skills.map(({ id }) => id),
    schemes: Object.fromEntries(schemes.map(([name, scheme]) => [name, schemeKind(scheme)])),
    required_schemes: (card.securityRequirements ?? []).flatMap((r) => Object.keys(r.schemes)),
    document: card,
  };
}

function schemeKind({ scheme, httpAuthSecurityScheme }) {
  // The SDK hands over a card unparsed if its schemes also have the 0.3 `type` field.
  const http = scheme?.$case === "httpAuthSecurityScheme" ? scheme.value : httpAuthSecurityScheme;
  return http?.scheme.toLowerCase() ?? String(scheme?.$case);
}

async function* eventsJson(events) {
  for await (const event of events) {
    yield eventJson(event);
  }
}

function eventJson(event) {
  const { $case, value } = event.payload ?? {};
  const ids = { task_id: value?.taskId, context_id: value?.contextId };
  switch ($case) {
    case "task":
      return taskJson(value);
    case "statusUpdate":
      return { kind: "status", ...ids, state: state(value.status) };
    case "artifactUpdate":
      return {
        kind: "artifact",
        ...ids,
        texts: texts([value.artifact]),
        append: value.append,
        last_chunk: value.lastChunk,
      };
    default:
      throw new Error(`the echo agent sends no such event: ${inspect(event)}`);
  }
}

function taskJson(task) {
  return {
    kind: "task",
    task_id: task.id,
    context_id: task.contextId,
    state: state(task.status),
    texts: texts(task.artifacts),
  };
}

function webhookJson({ id, url, token }) {
  return { id, url, token };
}

function state(status) {
  return TaskState[status.state].replace("TASK_STATE_", "").toLowerCase().replaceAll("_", "-");
}

function texts(artifacts) {
  return artifacts.flatMap(({ parts }) => parts.map(({ content }) => content.value));
}

function errorCode(error) {
  // An error event in a JSON-RPC stream is thrown as a plain Error, caused by the typed one.
  const typed = [error, error.cause].find((candidate) => candidate instanceof A2AError);
  return typed ? toJsonRpcError(typed).code : null;
}

async function* lines(operation, { target, arguments: args }) {
  const signal = AbortSignal.timeout(DEADLINE_MS);
  // The SDK's JSON-RPC errors do not keep the HTTP status, so it is noted on the way in.
  let status = null;
  async function fetchImpl(url, init) {
    const response = await fetch(url, { ...init, signal });
    status = response.ok ? null : response.status;
    return response;
  }

  try {
    const outcome = (await Driver.connect(target, fetchImpl))[operation](args);
    for await (const value of Symbol.asyncIterator in outcome ? outcome : [await outcome]) {
      yield { value };
    }
  } catch (error) {
    yield { error: { code: errorCode(error), status, detail: inspect(error) } };
  }
}

const { port } = parseArgs({ options: { port: { type: "string" } } }).values;
createServer(async (request, response) => {
  if (request.url !== "/ready") {
    for await (const line of lines(request.url.slice(1), await json(request))) {
      response.write(`${JSON.stringify(line)}\n`);
    }
  }
  response.end();
}).listen(Number(port), "127.0.0.1");
