// Input on the editor's canvas: the tool, the cursor and the gesture in progress, by pointer or keyboard.
//
// A gesture is a click `{ x, y, value, positive }` or a stroke `{ points, radius, value }`, in image coordinates.

import { showError } from "../dialogs.js";
import { BACKGROUND, applyStroke } from "./annotation.js";
import { Viewport, clamp, drawScene, renderLabelOverlay } from "./rendering.js";

const MIN_BRUSH_RADIUS = 0.75; // image pixels; a smaller brush could miss every pixel center
const MIDDLE_BUTTON = 1;
const RIGHT_BUTTON = 2;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CURSOR_STEP = 16; // screen pixels
const FINE_CURSOR_STEP = 2;

export class CanvasController {
  tool = "include"; // or "exclude", "brush", "erase"
  brushSize = 14; // the radius in screen pixels
  labelsHidden = false;
  selectedPart;
  #cursor;
  #cursorSource = null; // "pointer", "keyboard", or null while the cursor is hidden
  #gesture = null;
  #colors;
  #overlayCache = {};
  #animationFrameId = 0;

  /** Replaces the canvas's event handlers. `annotation` is an AnnotationDocument. */
  constructor(canvas, annotation) {
    this.annotation = annotation;
    this.viewport = new Viewport(canvas, annotation.snapshot);
    this.#cursor = this.viewport.center;
    bindPointerEvents(canvas, this);
    bindKeyboardEvents(canvas, this);
  }

  get isPaintTool() {
    return this.tool === "brush" || this.tool === "erase";
  }

  moveCursorTo(screenPoint) {
    this.#setCursor(this.viewport.screenToImage(screenPoint), "pointer");
  }

  /** `dx` and `dy` are screen pixels. The cursor stays inside the image. */
  moveCursorBy(dx, dy) {
    const { width, height, scale } = this.viewport;
    const x = clamp(this.#cursor.x + dx / scale, 0.5, width - 0.5);
    const y = clamp(this.#cursor.y + dy / scale, 0.5, height - 0.5);
    this.viewport.scrollIntoView({ x, y });
    this.#setCursor({ x, y }, "keyboard");
  }

  hideCursor() {
    this.#cursorSource = null;
    this.requestRedraw();
  }

  /** `inverted` swaps "include" with "exclude", and "brush" with "erase". */
  startGesture({ inverted }) {
    const positive = (this.tool === "include" || this.tool === "brush") !== inverted;
    const { value } = this.selectedPart;
    this.#gesture = this.isPaintTool
      ? { points: [this.#cursor], radius: this.#brushRadius, value: positive ? value : BACKGROUND }
      : { ...this.#cursor, value, positive };
    this.requestRedraw();
  }

  commitGesture() {
    const { annotation } = this;
    const gesture = this.#gesture;
    this.cancelGesture();
    if (!gesture || !(gesture.points || this.viewport.containsPoint(gesture))) return;
    const edit = gesture.points
      ? annotation.applyEdit((state) => applyStroke(state, annotation.snapshot, gesture), gesture)
      : annotation.applyClick(gesture);
    edit.catch(showError);
  }

  cancelGesture() {
    this.#gesture = null;
    this.requestRedraw();
  }

  panAndZoom(from, to, factor) {
    this.viewport.panAndZoom(from, to, factor);
    this.requestRedraw();
  }

  zoomAtCursor(factor) {
    const screenPoint = this.viewport.imageToScreen(this.#cursor);
    this.panAndZoom(screenPoint, screenPoint, factor);
  }

  /** `colors` maps label values to CSS colors. */
  requestRedraw(colors = this.#colors) {
    this.#colors = colors;
    cancelAnimationFrame(this.#animationFrameId);
    this.#animationFrameId = requestAnimationFrame(() => this.#drawCanvas());
  }

  /** In image pixels. */
  get #brushRadius() {
    return Math.max(MIN_BRUSH_RADIUS, this.brushSize / this.viewport.scale);
  }

  get #isCursorVisible() {
    return this.#cursorSource === "keyboard" || (this.#cursorSource === "pointer" && this.isPaintTool);
  }

  #setCursor(point, source) {
    const wasVisible = this.#isCursorVisible;
    this.#cursor = point;
    this.#cursorSource = source;
    this.#gesture?.points?.push(point);
    if (wasVisible || this.#isCursorVisible) this.requestRedraw();
  }

  #drawCanvas() {
    const { snapshot, labels, state, pendingGestures } = this.annotation;
    const colors = this.#colors;
    const colorsKey = String([...colors]);
    if (this.#overlayCache.labels !== labels || this.#overlayCache.colorsKey !== colorsKey) {
      this.#overlayCache = { labels, colorsKey, overlay: renderLabelOverlay(labels, snapshot, colors) };
    }
    drawScene(this.viewport, {
      images: this.labelsHidden ? [snapshot.bitmap] : [snapshot.bitmap, this.#overlayCache.overlay],
      colors,
      gestures: [...(this.labelsHidden ? [] : state.clicks), ...pendingGestures, this.#gesture ?? {}],
      cursor: this.#isCursorVisible && { ...this.#cursor, radius: this.isPaintTool ? this.#brushRadius : 0 },
    });
  }
}

/** One pointer applies the tool. Two pointers, the middle button and the wheel pan and zoom. */
function bindPointerEvents(canvas, controller) {
  const pressedPointers = new Map(); // screen points by pointer id
  let isPanning = false;

  function getScreenPoint({ clientX, clientY }) {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  /** Returns the midpoint of the first two pointers, and their distance. */
  function measurePinch() {
    const [a, b = a] = pressedPointers.values();
    return { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2, distance: Math.hypot(a.x - b.x, a.y - b.y) || 1 };
  }

  canvas.onpointerdown = (event) => {
    event.preventDefault();
    canvas.focus({ preventScroll: true, focusVisible: false });
    canvas.setPointerCapture(event.pointerId);
    pressedPointers.set(event.pointerId, getScreenPoint(event));
    isPanning = pressedPointers.size > 1 || event.button === MIDDLE_BUTTON;
    if (isPanning) return controller.cancelGesture();
    controller.moveCursorTo(getScreenPoint(event));
    controller.startGesture({ inverted: event.button === RIGHT_BUTTON || event.shiftKey });
  };

  canvas.onpointermove = (event) => {
    if (!isPanning) return controller.moveCursorTo(getScreenPoint(event));
    if (!pressedPointers.has(event.pointerId)) return;
    const before = measurePinch();
    pressedPointers.set(event.pointerId, getScreenPoint(event));
    const after = measurePinch();
    controller.panAndZoom(before, after, after.distance / before.distance);
  };

  canvas.onpointerup = canvas.onpointercancel = (event) => {
    pressedPointers.delete(event.pointerId);
    if (event.type === "pointerup") controller.commitGesture();
    else controller.cancelGesture();
    isPanning &&= pressedPointers.size > 0;
  };

  canvas.onpointerleave = () => controller.hideCursor();
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onwheel = (event) => {
    event.preventDefault();
    controller.panAndZoom(getScreenPoint(event), getScreenPoint(event), Math.exp(-event.deltaY / 400));
  };
}

/** The arrow keys move the cursor. Space and Enter act as the primary mouse button. */
function bindKeyboardEvents(canvas, controller) {
  const isButtonKey = ({ key, ctrlKey, metaKey }) => (key === " " || key === "Enter") && !ctrlKey && !metaKey;

  canvas.onkeydown = (event) => {
    if (event.key in ARROW_DIRECTIONS) {
      const [x, y] = ARROW_DIRECTIONS[event.key];
      const step = event.shiftKey ? FINE_CURSOR_STEP : CURSOR_STEP;
      controller.moveCursorBy(x * step, y * step);
    } else if (!isButtonKey(event)) {
      return;
    } else if (!event.repeat) {
      controller.moveCursorBy(0, 0);
      controller.startGesture({ inverted: false });
    }
    event.preventDefault();
  };
  canvas.onkeyup = (event) => {
    if (isButtonKey(event)) controller.commitGesture();
  };
  canvas.onblur = () => controller.cancelGesture();
}
