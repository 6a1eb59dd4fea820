// Draws the editor's canvas: the viewport transform, the label overlay, the gestures and the cursor.

import { createElement } from "../dom.js";
import { BACKGROUND, UNLABELED } from "./annotation.js";

const MAX_ZOOM = 16;
const FILL_ALPHA = 120; // of 255
const CLICK_MARKER_RADIUS = 7; // screen pixels
const BACKGROUND_COLOR = "#10151c";

export const clamp = (value, min, max) => Math.min(max, Math.max(min, value));

/** Maps between image pixels and screen points, which are CSS pixels from the canvas's top left corner. */
export class Viewport {
  constructor(canvas, { width, height }) {
    Object.assign(this, { canvas, width, height });
    this.fitImage();
  }

  /** Screen pixels per image pixel. */
  get scale() {
    return this.zoom * Math.min(this.canvas.clientWidth / this.width, this.canvas.clientHeight / this.height);
  }

  fitImage() {
    this.zoom = 1;
    this.center = { x: this.width / 2, y: this.height / 2 };
  }

  /** Whether a point in image coordinates is inside the image. */
  containsPoint({ x, y }) {
    return x >= 0 && y >= 0 && x < this.width && y < this.height;
  }

  imageToScreen({ x, y }) {
    const { canvas, center, scale } = this;
    return { x: (x - center.x) * scale + canvas.clientWidth / 2, y: (y - center.y) * scale + canvas.clientHeight / 2 };
  }

  screenToImage({ x, y }) {
    const origin = this.imageToScreen({ x: 0, y: 0 });
    return { x: (x - origin.x) / this.scale, y: (y - origin.y) / this.scale };
  }

  /** Zooms by `factor`, and pans so that the content at the screen point `from` moves to `to`. */
  panAndZoom(from, to, factor = 1) {
    const source = this.screenToImage(from);
    this.zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    const target = this.screenToImage(to);
    const clampCenter = (center, imageSize, screenSize) => {
      const halfExtent = Math.min(imageSize, screenSize / this.scale) / 2;
      return clamp(center, halfExtent, imageSize - halfExtent);
    };
    this.center = {
      x: clampCenter(this.center.x + source.x - target.x, this.width, this.canvas.clientWidth),
      y: clampCenter(this.center.y + source.y - target.y, this.height, this.canvas.clientHeight),
    };
  }

  /** Pans by the minimum that keeps `imagePoint` out of the canvas's outer 10%. */
  scrollIntoView(imagePoint) {
    const { x, y } = this.imageToScreen(imagePoint);
    const clampToMargin = (value, size) => clamp(value, size / 10, size - size / 10);
    const { clientWidth, clientHeight } = this.canvas;
    this.panAndZoom({ x, y }, { x: clampToMargin(x, clientWidth), y: clampToMargin(y, clientHeight) });
  }
}

/** Returns black or white, whichever is legible on `color`. */
export function getContrastColor(color) {
  const [red, green, blue] = parseHexColor(color);
  return 0.3 * red + 0.59 * green + 0.11 * blue > 125 ? "#000000" : "#ffffff";
}

/** Returns a canvas with the parts filled and outlined in `colors`, and the UNLABELED pixels hatched. */
export function renderLabelOverlay(labels, { width, height }, colors) {
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const [fillColors, lineColors] = [FILL_ALPHA, 255].map((alpha) => {
    const lookupTable = new Uint8Array(4 * 256);
    for (const [value, color] of colors) lookupTable.set([...parseHexColor(color), alpha], 4 * value);
    lookupTable.set([200, 200, 200, alpha - 70], 4 * UNLABELED);
    return new Uint32Array(lookupTable.buffer);
  });
  const lineWidth = Math.ceil(Math.max(width, height) / 1000);
  for (let i = 0; i < labels.length; i++) {
    const value = labels[i];
    if (value === BACKGROUND) continue;
    const isLine =
      value === UNLABELED
        ? ((i % width) + Math.floor(i / width)) % (8 * lineWidth) < lineWidth
        : labels[i - lineWidth] !== value ||
          labels[i + lineWidth] !== value ||
          labels[i - lineWidth * width] !== value ||
          labels[i + lineWidth * width] !== value;
    pixels[i] = (isLine ? lineColors : fillColors)[value];
  }
  const canvas = createElement("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** Draws `images` in order, then `gestures`, then `cursor`: `{ x, y, radius }` in image pixels, or false. */
export function drawScene(viewport, { images, colors, gestures, cursor }) {
  const { canvas, scale } = viewport;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  context.lineCap = context.lineJoin = "round";
  const origin = viewport.imageToScreen({ x: 0, y: 0 });
  for (const image of images) context.drawImage(image, origin.x, origin.y, image.width * scale, image.height * scale);
  for (const gesture of gestures) {
    const color = colors.get(gesture.value) ?? BACKGROUND_COLOR;
    if (gesture.points) {
      drawStroke(context, gesture.points.map((point) => viewport.imageToScreen(point)), gesture.radius * scale, color);
    } else if ("positive" in gesture) {
      drawClick(context, viewport.imageToScreen(gesture), gesture.positive, color);
    }
  }
  if (cursor) drawCursor(context, viewport.imageToScreen(cursor), cursor.radius * scale);
}

function drawStroke(context, points, radius, color) {
  strokePath(context, `M${points.map(({ x, y }) => `${x} ${y}`).join("L")}h.01`, `${color}a0`, 2 * radius);
}

function drawClick(context, { x, y }, positive, color) {
  const dotPath = `M${x} ${y}h.01`;
  const signPath = `M${x - 3} ${y}h6${positive ? "m-3 -3v6" : ""}`;
  strokePath(context, dotPath, positive ? "#ffffff" : color, 2 * CLICK_MARKER_RADIUS + 3);
  strokePath(context, dotPath, positive ? color : BACKGROUND_COLOR, 2 * CLICK_MARKER_RADIUS);
  strokePath(context, signPath, positive ? getContrastColor(color) : "#ffffff", 1.6);
}

/** Draws a circle, or a crosshair if `radius` is 0. */
function drawCursor(context, { x, y }, radius) {
  const path = radius
    ? `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`
    : `M${x - 14} ${y}h9m10 0h9m-14 -14v9m0 10v9`;
  strokePath(context, path, "#000000b0", 4);
  strokePath(context, path, "#ffffff", 1.5);
}

function strokePath(context, svgPath, color, lineWidth) {
  Object.assign(context, { strokeStyle: color, lineWidth });
  context.stroke(new Path2D(svgPath));
}

function parseHexColor(color) {
  return [1, 3, 5].map((offset) => parseInt(color.slice(offset, offset + 2), 16));
}
