// The ROS node's state, polled from the server.
// Fires "status" after each poll, and "change" when the library, the parameters or the connection change.

import { ErrorCode, abortNodeRequests, saveToken, sendNodeRequest, sendRequest } from "./api.js";
import { clearOutageNotification, showDialog } from "./dialogs.js";

const POLL_PERIOD_MS = 1000;
const STATUS_TIMEOUT_MS = 15_000;
const HTTP_UNAUTHORIZED = 401;

const isDeepEqual = (a, b) => JSON.stringify(a) === JSON.stringify(b);

class NodeState extends EventTarget {
  node = ""; // the fully qualified name
  error = ""; // why there are no reports
  reports = []; // diagnostic statuses; the first is the model's
  palette = []; // CSS colors, indexed by part id
  #library = { objects: [], restorable: [], read_only: false };
  #parameters = { active_objects: [], min_evidence: null };
  #parameterRequest = null; // the latest one, while it is pending
  #revision; // undefined unless `#library` is current
  #hasEnteredToken = false;

  get isConnected() {
    return this.reports.length > 0;
  }

  get hasLibrary() {
    return this.#revision !== undefined;
  }

  get isReadOnly() {
    return this.#library.read_only;
  }

  /** Whether the node would accept a change or an export now. */
  get isWritable() {
    return this.hasLibrary && !this.isReadOnly;
  }

  get objects() {
    return this.#library.objects;
  }

  get activeObjects() {
    const names = this.#parameters.active_objects;
    return this.objects.filter(({ name }) => !names.length || names.includes(name));
  }

  /** The names of the objects whose last deletion, replacement or view removal can be undone. */
  get restorableNames() {
    return this.#library.restorable;
  }

  /** Null until the node has responded. */
  get minEvidence() {
    return this.#parameters.min_evidence;
  }

  get cameraReports() {
    return this.reports.filter((report) => report.camera !== null);
  }

  findObject(name) {
    return this.objects.find((object) => object.name === name.trim().normalize());
  }

  async startPolling() {
    await this.#pollStatus();
    setTimeout(() => this.startPolling(), POLL_PERIOD_MS);
  }

  /** Resolves to the response of `request`, which changes the library, once the change is visible. */
  async awaitChange(request) {
    try {
      const response = await request;
      await this.#refreshLibrary();
      return response;
    } catch (error) {
      if (error.code === ErrorCode.READ_ONLY) this.#setLibrary({ ...this.#library, read_only: true });
      throw error;
    }
  }

  /** `values` has `active_objects`, `min_evidence` or both. */
  async setParameters(values) {
    try {
      await this.#awaitParameters(sendNodeRequest("PATCH", "parameters", { json: values }));
    } finally {
      this.#dispatchChange(); // also resets a control whose value the node has rejected
    }
  }

  async #awaitParameters(request) {
    this.#parameterRequest = request;
    try {
      const parameters = await request;
      if (this.#parameterRequest !== request || isDeepEqual(parameters, this.#parameters)) return;
      this.#parameters = parameters;
      this.#dispatchChange();
    } finally {
      if (this.#parameterRequest === request) this.#parameterRequest = null;
    }
  }

  async #refreshLibrary() {
    this.#setLibrary(await sendNodeRequest("GET", "objects"));
  }

  #setLibrary(library) {
    if (isDeepEqual(library, this.#library)) return;
    this.#library = library;
    this.#dispatchChange();
  }

  #dispatchChange() {
    this.dispatchEvent(new Event("change"));
  }

  async #pollStatus() {
    const { isConnected: wasConnected, hasLibrary: hadLibrary } = this;
    try {
      const getJson = (path) => sendRequest("GET", path, { signal: AbortSignal.timeout(STATUS_TIMEOUT_MS) });
      Object.assign(this, await getJson("status"));
      if (!this.palette.length) this.palette = await getJson("palette");
      const revision = this.reports[0]?.values.revision;
      if (revision !== undefined && revision !== this.#revision) this.#setLibrary(await getJson("objects"));
      this.#revision = revision;
    } catch (error) {
      this.reports = [];
      this.error = error.message;
      this.#revision = undefined;
      if (error.status === HTTP_UNAUTHORIZED) await this.#promptForToken();
    }
    if (this.isConnected) {
      clearOutageNotification();
      // Other clients may set the parameters too. After a failure, the next poll retries.
      if (!this.#parameterRequest) this.#awaitParameters(sendNodeRequest("GET", "parameters")).catch(() => {});
    } else if (wasConnected) {
      abortNodeRequests(this.error);
    }
    if (this.hasLibrary !== hadLibrary) this.#dispatchChange();
    this.dispatchEvent(new Event("status"));
  }

  async #promptForToken() {
    const { inputText } = await showDialog({
      title: this.#hasEnteredToken ? "That is not the token" : "This studio needs its token",
      text: "It ends the link that oiparts studio printed when it started.",
      inputLabel: "Token",
      choices: { Connect: "primary" },
    });
    this.#hasEnteredToken = inputText !== "";
    if (inputText) saveToken(inputText.split("token=").at(-1));
  }
}

export const nodeState = new NodeState();
