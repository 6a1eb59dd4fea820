// The annotation of one image: its state, the edits on it, and the undo history.
//
// A state is `{ parts, clicks, hasPendingClicks, baseLayer, clickLayer, brushLayer }`. `hasPendingClicks` is set
// while `clickLayer` does not reflect `clicks`. A part is `{ value, name }`, where `value` is its label in the
// layers. A layer is a row-major Uint8Array with one label per pixel. No function modifies a state or a layer, so
// the undo history can share them.

export const BACKGROUND = 0;
export const UNLABELED = 255;
const UNPAINTED = 255; // only in the brush layer, where BACKGROUND means erased
const MAX_PARTS = 254;
const MAX_UNDO_STEPS = 100;

/** Holds the current `state`, its merged `labels`, and their `areas` in pixels by value. Fires "change". */
export class AnnotationDocument extends EventTarget {
  undoStack = [];
  redoStack = [];
  pendingGestures = []; // one per queued task: its click or stroke, or `{}`
  #queue = Promise.resolve();

  constructor(snapshot, state) {
    super();
    this.snapshot = snapshot;
    this.#setState(state);
  }

  /**
   * Queues `edit`, which maps a state to the fields that change. Edits run in order, so input can continue
   * while the node processes a click. `gesture` is drawn as a preview until the edit completes.
   */
  applyEdit(edit, gesture = {}) {
    return this.#enqueueTask(gesture, async () => {
      const changes = await edit(this.state);
      this.#commitState({ ...this.state, ...changes });
    });
  }

  /** Queues `click`. If the node is unreachable, rejects but keeps the click for `applyPendingClicks`. */
  applyClick(click) {
    return this.#enqueueTask(click, async () => {
      if (!hasPart(this.state, click.value)) return; // an earlier undo has removed it
      const changes = addClick(this.state, this.labels, this.snapshot.width, click);
      try {
        if (changes.hasPendingClicks) Object.assign(changes, await this.#segmentClicks(changes.clicks));
      } catch (error) {
        if (error.isOutage) this.#commitState({ ...this.state, ...changes });
        throw error;
      }
      this.#commitState({ ...this.state, ...changes });
    });
  }

  /** Waits for the queued edits, then sends the clicks that an outage has left pending. Adds no undo step. */
  applyPendingClicks() {
    return this.#enqueueTask({}, async () => {
      if (!this.state.hasPendingClicks) return;
      const changes = await this.#segmentClicks(this.state.clicks);
      this.#setState({ ...this.state, ...changes });
    });
  }

  /** Returns a new, unnamed part. Bypasses the queue, so that its name can be typed immediately. */
  addPart() {
    this.#commitState(appendPart(this.state));
    this.dispatchEvent(new Event("change"));
    return this.state.parts.at(-1);
  }

  undo() {
    return this.#enqueueTask({}, () => this.#restoreState(this.undoStack, this.redoStack));
  }

  redo() {
    return this.#enqueueTask({}, () => this.#restoreState(this.redoStack, this.undoStack));
  }

  get hasChanges() {
    return this.undoStack.length > 0 || this.pendingGestures.length > 0;
  }

  async #segmentClicks(clicks) {
    return { clickLayer: await this.snapshot.applyClicks(clicks), hasPendingClicks: false };
  }

  #commitState(state) {
    this.undoStack = [...this.undoStack, this.state].slice(-MAX_UNDO_STEPS);
    this.redoStack = [];
    this.#setState(state);
  }

  #restoreState(sourceStack, targetStack) {
    if (!sourceStack.length) return;
    targetStack.push(this.state);
    this.#setState(sourceStack.pop());
  }

  #setState(state) {
    this.state = state;
    this.labels = mergeLayers(state);
    this.areas = countLabels(this.labels);
  }

  #enqueueTask(gesture, task) {
    this.pendingGestures.push(gesture);
    this.dispatchEvent(new Event("change"));
    const result = this.#queue.then(task).finally(() => {
      this.pendingGestures.shift();
      this.dispatchEvent(new Event("change"));
    });
    this.#queue = result.catch(() => {}); // the caller handles the error, and later tasks still run
    return result;
  }
}

// States and edits

/** Creates a state with the part names `parts`, and with `labels` as its base layer. */
export function createState({ width, height }, { parts = [""], labels } = {}) {
  const emptyLayer = new Uint8Array(width * height);
  const emptyState = {
    parts: [],
    clicks: [],
    hasPendingClicks: false,
    baseLayer: labels ?? emptyLayer,
    clickLayer: emptyLayer,
    brushLayer: emptyLayer.slice().fill(UNPAINTED),
  };
  return parts.reduce((state, name) => appendPart(state, name), emptyState);
}

export function removePart(state, { value }) {
  const clicks = state.clicks.filter((click) => click.value !== value);
  return {
    parts: state.parts.filter((part) => part.value !== value),
    clicks,
    hasPendingClicks: state.hasPendingClicks && clicks.some(({ positive }) => positive),
    baseLayer: remapLabels(state.baseLayer, [[value, BACKGROUND]]),
    clickLayer: remapLabels(state.clickLayer, [[value, BACKGROUND]]),
    brushLayer: remapLabels(state.brushLayer, [[value, UNPAINTED]]),
  };
}

export function applyStroke(state, snapshot, stroke) {
  if (stroke.value !== BACKGROUND && !hasPart(state, stroke.value)) return {}; // an earlier undo has removed it
  return { brushLayer: rasterizeStroke(state.brushLayer, snapshot.width, stroke) };
}

/**
 * A click takes precedence: a connected component of the brush or base layer that contradicts it is cleared.
 * A negative click applies to the part that the merged `labels` have under it, whichever part is selected.
 */
function addClick(state, labels, width, gesture) {
  const index = Math.floor(gesture.y) * width + Math.floor(gesture.x);
  const click = !gesture.positive && hasPart(state, labels[index]) ? { ...gesture, value: labels[index] } : gesture;
  const contradictsClick = (layer) => (layer[index] === click.value) !== click.positive;
  let { baseLayer, brushLayer } = state;
  if (brushLayer[index] !== UNPAINTED && contradictsClick(brushLayer)) {
    brushLayer = floodFill(brushLayer, width, index, UNPAINTED);
  }
  if (!click.positive && contradictsClick(baseLayer)) baseLayer = floodFill(baseLayer, width, index, BACKGROUND);
  const clicks = [...state.clicks, click];
  return { baseLayer, brushLayer, clicks, hasPendingClicks: clicks.some(({ positive }) => positive) };
}

function hasPart({ parts }, value) {
  return parts.some((part) => part.value === value);
}

/** The new part gets the lowest unused label value. */
function appendPart(state, name = "") {
  let value = 1;
  while (state.parts.some((part) => part.value === value)) value++;
  if (value > MAX_PARTS) throw new Error(`the limit is ${MAX_PARTS} parts; remove one`);
  return { ...state, parts: [...state.parts, { value, name }] };
}

// Layer operations

/** `mapping` holds `[oldValue, newValue]` pairs. Other values are unchanged. */
export function remapLabels(layer, mapping) {
  const lookupTable = Uint8Array.from({ length: 256 }, (_, value) => value);
  for (const [oldValue, newValue] of mapping) lookupTable[oldValue] = newValue;
  return layer.map((value) => lookupTable[value]);
}

/** The brush layer overrides the click layer, which overrides the base layer. */
function mergeLayers({ baseLayer, clickLayer, brushLayer }) {
  const labels = new Uint8Array(baseLayer.length);
  for (let i = 0; i < labels.length; i++) {
    labels[i] = brushLayer[i] === UNPAINTED ? clickLayer[i] || baseLayer[i] : brushLayer[i];
  }
  return labels;
}

/** Returns the pixel count of each label value. */
function countLabels(labels) {
  const counts = new Uint32Array(256);
  for (let i = 0; i < labels.length; i++) counts[labels[i]]++;
  return counts;
}

/** Returns a copy of `layer` with the 4-connected component at `seedIndex` set to `value`. */
function floodFill(layer, width, seedIndex, value) {
  const seedValue = layer[seedIndex];
  const result = layer.slice();
  const stack = seedValue === value ? [] : [seedIndex];
  while (stack.length) {
    const i = stack.pop();
    if (result[i] !== seedValue) continue;
    result[i] = value;
    stack.push(i - width, i + width);
    if (i % width > 0) stack.push(i - 1);
    if (i % width < width - 1) stack.push(i + 1);
  }
  return result;
}

/** Returns a copy of `layer` with `value` at each pixel whose center is within `radius` of the polyline `points`. */
function rasterizeStroke(layer, width, { points, radius, value }) {
  const result = layer.slice();
  const getBounds = (a, b, size) => [
    Math.max(0, Math.floor(Math.min(a, b) - radius)),
    Math.min(size, Math.ceil(Math.max(a, b) + radius)),
  ];
  points.forEach((end, index) => {
    const start = points[index - 1] ?? end;
    const [dx, dy] = [end.x - start.x, end.y - start.y];
    const [left, right] = getBounds(start.x, end.x, width);
    const [top, bottom] = getBounds(start.y, end.y, layer.length / width);
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) {
        const x = column + 0.5 - start.x;
        const y = row + 0.5 - start.y;
        const t = Math.min(1, Math.max(0, (x * dx + y * dy) / (dx * dx + dy * dy || 1))); // the segment's nearest point
        if ((x - t * dx) ** 2 + (y - t * dy) ** 2 <= radius ** 2) result[row * width + column] = value;
      }
    }
  });
  return result;
}
