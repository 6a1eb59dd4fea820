// The client of the studio's HTTP and websocket API.

/** The values of `ApiError.code` that the page acts on. */
export const ErrorCode = Object.freeze({
  IMAGE_EXPIRED: "image_expired",
  NAME_TAKEN: "name_taken",
  NODE_UNREACHABLE: "node_unreachable",
  READ_ONLY: "read_only",
  STUDIO_UNREACHABLE: "studio_unreachable",
});

/** `status` is the HTTP status, if there was a response. `objectName` is the taken name of a failed import. */
export class ApiError extends Error {
  constructor(message, { status, code, name: objectName }) {
    super(message);
    Object.assign(this, { status, code, objectName });
  }

  /** Whether the same request can succeed once the connection is back. */
  get isOutage() {
    return this.code === ErrorCode.NODE_UNREACHABLE || this.code === ErrorCode.STUDIO_UNREACHABLE;
  }
}

let nodeRequestController = new AbortController();

export function saveToken(token) {
  localStorage.token = token.trim();
}

/** Resolves to the response body, as parsed JSON or as a Blob. Rejects with an ApiError. */
export async function sendRequest(method, path, { query, json, file, signal } = {}) {
  const headers = {
    Authorization: `Bearer ${encodeURIComponent(localStorage.token ?? "")}`,
    "Content-Type": file ? "application/octet-stream" : "application/json",
  };
  const body = file ?? JSON.stringify(json);
  const response = await fetch(buildUrl(path, query), { method, headers, body, signal }).catch(() => {
    if (signal?.reason instanceof ApiError) throw signal.reason;
    const message = "the studio does not answer; check that `oiparts studio` runs, and the network";
    throw new ApiError(message, { code: ErrorCode.STUDIO_UNREACHABLE });
  });
  const isJson = response.headers.get("Content-Type") === "application/json";
  const content = await (isJson ? response.json() : response.blob());
  if (response.ok) return content;
  const { status } = response;
  throw new ApiError(content.detail ?? `the studio failed (${status}); see its log`, { ...content, status });
}

/** Like `sendRequest`, for a request that waits for the node. */
export function sendNodeRequest(method, path, options) {
  return sendRequest(method, path, { ...options, signal: nodeRequestController.signal });
}

/** Rejects the pending calls of `sendNodeRequest`, which would wait until DDS notices that the node is gone. */
export function abortNodeRequests(reason) {
  const code = ErrorCode.NODE_UNREACHABLE;
  nodeRequestController.abort(new ApiError(`the node cannot be reached: ${reason}`, { code }));
  nodeRequestController = new AbortController();
}

export function openWebSocket(path, query) {
  const url = buildUrl(path, { ...query, token: localStorage.token ?? "" });
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}

/** An image that is being labeled. The server caches it under `key`. */
export class Snapshot {
  static async load(key) {
    const png = await sendRequest("GET", `snapshots/${key}`);
    const bitmap = await createImageBitmap(png);
    return Object.assign(new Snapshot(), { key, png, bitmap, width: bitmap.width, height: bitmap.height });
  }

  /** Has the node compute SAM's image embedding, which is the slow part of the first click. */
  prepareImage() {
    return this.#sendAction("prepare");
  }

  /** Resolves to the label image for `clicks`, each `{ value, x, y, positive }`. */
  async applyClicks(clicks) {
    return unpackLabels((await this.#sendAction("clicks", clicks)).labels);
  }

  /** Resolves to the part names and the label image that the node predicts for the object `name`. */
  async predictLabels(name) {
    const { parts, labels } = await this.#sendAction("predict", { name });
    return { parts, labels: await unpackLabels(labels) };
  }

  /** Resolves to `{ view_id, new_parts, missed_parts }`. */
  async teachObject({ labels, ...fields }) {
    return this.#sendAction("teach", { ...fields, labels: await packLabels(labels) });
  }

  /** If the server no longer has the image, as after a restart, uploads it and retries. */
  async #sendAction(action, json) {
    const postAction = () => sendNodeRequest("POST", `snapshots/${this.key}/${action}`, { json });
    return postAction().catch(async (error) => {
      if (error.code !== ErrorCode.IMAGE_EXPIRED) throw error;
      await sendRequest("POST", "snapshots", { json: { files: { "snapshot.png": await encodeBase64(this.png) } } });
      return postAction();
    });
  }
}

export function encodeBase64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.onerror = () => reject(new Error(`cannot read ${blob.name}; choose it again`));
    reader.readAsDataURL(blob);
  });
}

/** Decodes the format of `pack_labels` in labeling.py to a Uint8Array. */
export async function unpackLabels(packed) {
  const compressed = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Uint8Array(await transformBytes(compressed, new DecompressionStream("deflate")).arrayBuffer());
}

async function packLabels(labels) {
  return encodeBase64(await transformBytes(labels, new CompressionStream("deflate")).blob());
}

function transformBytes(bytes, transform) {
  return new Response(new Blob([bytes]).stream().pipeThrough(transform));
}

function buildUrl(path, query) {
  const url = new URL(`api/${path}`, location);
  url.search = new URLSearchParams(query);
  return url;
}

/** Moves the token from the URL's fragment to local storage. */
function consumeUrlToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return;
  saveToken(token);
  history.replaceState(null, "", location.pathname);
}

consumeUrlToken();
addEventListener("hashchange", consumeUrlToken);
