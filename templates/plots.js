// Redraws what an edit changes in the figures: the diagram's edges, and the plots of the sections
// `boundary` and `steps`.

import { queryAll, renderNumber } from "./blanks.js";
import { createExact, toFloat } from "./numbers.js";
import { formatAsText, printExactly } from "./rounding.js";

const GRID_SIZE = 55;
const CURVE_POINT_COUNT = 241;
/** A grid cell's corners as [column, row] offsets, in order around it. */
const CELL_CORNERS = [
  [0, 0],
  [1, 0],
  [1, 1],
  [0, 1],
];

/** Mixes the hex colour `rgb` with white. A `strength` of 1 leaves it unchanged. */
function tintColour(rgb, strength) {
  const inverted = rgb.match(/../g).map((hex) => 255 - Number.parseInt(hex, 16));
  return `rgb(${inverted.map((channel) => 255 - Math.round(channel * strength))})`;
}

const linspace = ([low, high], count) =>
  Float64Array.from({ length: count }, (_, index) => low + ((high - low) * index) / (count - 1));

function computePaddedRange(values, paddingRatio = 0.08) {
  const finite = values.filter(Number.isFinite);
  const [low, high] = finite.length ? [Math.min(...finite), Math.max(...finite)] : [0, 0];
  const isDegenerate = high - low <= 1e-9 * Math.abs(high);
  const padding = isDegenerate ? Math.max(1, Math.abs(high) / 2) : (high - low) * paddingRatio;
  return [low - padding, high + padding];
}

function computeQuantile(values, probability) {
  const sorted = [...values].sort((a, b) => a - b);
  const position = (sorted.length - 1) * probability;
  const lower = sorted[Math.floor(position)];
  return lower + (sorted[Math.ceil(position)] - lower) * (position % 1);
}

/** Returns printed numbers at multiples of 1, 2 or 5 times a power of ten. */
function chooseTicks([low, high], maxIntervals) {
  const exponent = Math.floor(Math.log10((high - low) / maxIntervals));
  const factor = [1, 2, 5].find((k) => (high - low) / (k * 10 ** exponent) <= maxIntervals) ?? 10;
  const spacing = factor * 10 ** exponent;
  const first = Math.ceil(low / spacing);
  const length = Math.min(12, Math.floor(high / spacing) - first + 1);
  return Array.from({ length }, (_, index) =>
    printExactly(createExact(BigInt(first + index) * BigInt(factor), 1n, exponent)),
  );
}

class Plot {
  constructor(element, xRange, yRange, colours) {
    Object.assign(this, { element, xRange, yRange, colours, shapes: [] });
    [this.left, this.top, this.right, this.bottom] = JSON.parse(element.dataset.frame);
  }

  toSvgPoint(x, y) {
    const normalize = (value, [low, high]) => (value - low) / (high - low);
    const svgX = this.left + normalize(x, this.xRange) * (this.right - this.left);
    const svgY = this.bottom - normalize(y, this.yRange) * (this.bottom - this.top);
    return [svgX, svgY].map((coordinate) => Math.round(coordinate * 10) / 10);
  }

  addPath(pathData, colour, width, isDashed = false) {
    const style = `stroke="${colour}" stroke-width="${width}" stroke-linecap="round"`;
    const dashes = isDashed ? 'stroke-dasharray="3"' : "";
    this.shapes.push(`<path d="${pathData}" fill="none" ${style} ${dashes}/>`);
  }

  /** The curve has a gap wherever y is not finite. */
  addCurve(xs, ys, ...style) {
    const formatSegment = (y, index) => {
      if (!Number.isFinite(y)) return "";
      return (Number.isFinite(ys[index - 1]) ? "L" : "M") + this.toSvgPoint(xs[index], y);
    };
    this.addPath([...ys].map(formatSegment).join(""), ...style);
  }

  addTickLabel(x, y, alignment, tick) {
    const attributes = `x="${x}" y="${y - 10}" width="100" height="20" font-size="8" color="#000"`;
    const label = `<div class="${alignment}"><math>${renderNumber(tick)}</math></div>`;
    this.shapes.push(`<foreignObject ${attributes}>${label}</foreignObject>`);
  }

  renderWithAxes() {
    const { left, top, right, bottom } = this;
    let pathData = `M${left},${top}H${right}V${bottom}H${left}Z`;
    const labelLengths = chooseTicks(this.xRange, 6).map((tick) => formatAsText(tick).length);
    const labelWidth = 4 * Math.max(2, ...labelLengths) + 22;
    const maxIntervals = Math.max(2, Math.min(6, Math.floor((right + 10) / labelWidth)));
    for (const tick of chooseTicks(this.xRange, maxIntervals)) {
      const [x] = this.toSvgPoint(toFloat(tick.value), 0);
      pathData += `M${x},${bottom}v2.5`;
      this.addTickLabel(x - 50, bottom + 9, "centre", tick);
    }
    for (const tick of chooseTicks(this.yRange, 5)) {
      const [, y] = this.toSvgPoint(0, toFloat(tick.value));
      pathData += `M${left},${y}h-2.5`;
      this.addTickLabel(left - 104.5, y, "right", tick);
    }
    this.addPath(pathData, `#${this.colours.grey}`, 0.4);
    this.element.innerHTML = this.shapes.join("");
  }
}

/** Marching squares: returns SVG path data for the `area` where margins > 0, and its `border`. */
function traceRegion(margins, toPoint) {
  const getMargin = (column, row) => margins[row * GRID_SIZE + column];
  let area = "";
  let border = "";
  const addPartialCell = (column, row) => {
    const corners = CELL_CORNERS.map(([dx, dy]) => [column + dx, row + dy]);
    const polygon = [];
    const crossings = [];
    for (const [index, [x, y]] of corners.entries()) {
      const [nextX, nextY] = corners[(index + 1) % 4];
      const margin = getMargin(x, y);
      const nextMargin = getMargin(nextX, nextY);
      if (margin > 0) polygon.push(toPoint(x, y));
      if (margin > 0 !== nextMargin > 0) {
        const t = margin / (margin - nextMargin) || 0;
        crossings.push(toPoint(x + t * (nextX - x), y + t * (nextY - y)));
        polygon.push(crossings.at(-1));
      }
    }
    area += `M${polygon.join(" ")}Z`;
    // A border segment runs from where the cell's outline leaves the region to where it re-enters.
    if (!(getMargin(column, row) > 0)) crossings.push(crossings.shift());
    for (let i = 0; i < crossings.length; i += 2) border += `M${crossings[i]} ${crossings[i + 1]}`;
  };
  for (let row = 0; row < GRID_SIZE - 1; row += 1) {
    // A run of full cells becomes one rectangle.
    let runStart = null;
    const countInside = (column) => (getMargin(column, row) > 0) + (getMargin(column, row + 1) > 0);
    for (let column = 0; column < GRID_SIZE; column += 1) {
      const insideCount =
        column < GRID_SIZE - 1 ? countInside(column) + countInside(column + 1) : 0;
      if (insideCount === 4) {
        runStart ??= column;
        continue;
      }
      if (runStart !== null) {
        area += `M${toPoint(runStart, row)} ${toPoint(column, row)} `;
        area += `${toPoint(column, row + 1)} ${toPoint(runStart, row + 1)}Z`;
        runStart = null;
      }
      if (insideCount) addPartialCell(column, row);
    }
  }
  return { area, border };
}

/** Returns, at each grid point, by how much `scores` exceeds the largest of `otherScores`. */
function computeMargins(scores, otherScores) {
  const margins = new Float64Array(scores.length).fill(Infinity);
  for (const other of otherScores) {
    for (let i = 0; i < margins.length; i += 1)
      margins[i] = Math.min(margins[i], scores[i] - other[i]);
  }
  return margins;
}

export class FigureUpdater {
  constructor(roots, colours) {
    this.edges = queryAll(roots, ".weighted g[data-e] > path:last-child");
    this.plots = queryAll(roots, "[data-plot]");
    this.colours = colours;
  }

  updateFigures(evaluations) {
    const { network, program, values } = evaluations;
    const floats = new Map([...values].map(([key, value]) => [key, toFloat(value)]));
    const getPoint = (_, index) => evaluations.getInputs(index).map(([, value]) => toFloat(value));
    const runForward = (...arrays) => {
      const inputs = arrays.map((array, index) => [network.inputKeys[index], array]);
      return program.computeFloatArrays(network.forward, [...floats, ...inputs], arrays[0].length);
    };
    const context = { network, floats, points: network.examples.map(getPoint), runForward };
    this.styleEdges(context);
    for (const element of this.plots) {
      const { plot } = element.dataset;
      if (plot === "boundary") this.drawBoundary(element, context);
      else if (plot === "steps") this.drawSteps(element, context);
      else throw new TypeError(`updateFigures has no case for the plot ${plot}`);
    }
  }

  /** An edge's width shows its weight's magnitude within the layer; colour and dashes, its sign. */
  styleEdges({ network: { parameterPaths }, floats }) {
    const layerMaxima = [];
    for (const [key, [layer]] of Object.entries(parameterPaths)) {
      layerMaxima[layer] = Math.max(layerMaxima[layer] ?? 0, Math.abs(floats.get(key)));
    }
    const { grey, palette } = this.colours;
    for (const path of this.edges) {
      const key = path.parentNode.dataset.e;
      const [layer] = parameterPaths[key];
      const strength = Math.abs(floats.get(key)) / (layerMaxima[layer] || 1);
      const isNegative = floats.get(key) < 0;
      const colour = tintColour(
        (strength && palette[isNegative ? 1 : 0]) || grey,
        0.4 + 0.5 * strength,
      );
      const lineStyle = {
        stroke: colour,
        "stroke-width": (0.35 + 1.3 * strength).toFixed(2),
        "stroke-dasharray": isNegative ? "3" : "none",
      };
      const style = path.hasAttribute("stroke") ? lineStyle : { fill: colour };
      for (const [name, value] of Object.entries(style)) {
        if (path.getAttribute(name) !== value) path.setAttribute(name, value);
      }
    }
  }

  drawBoundary(element, { network, points, runForward }) {
    const ranges = [0, 1].map((axis) => {
      const coordinates = points.map((point) => point[axis]);
      if (points.length > 1) return computePaddedRange(coordinates, 0.3);
      return computePaddedRange([...coordinates, -3, 3]);
    });
    const [xs, ys] = ranges.map((range) => linspace(range, GRID_SIZE));
    const grid = new Float64Array(GRID_SIZE * GRID_SIZE);
    const gridX = grid.map((_, index) => xs[index % GRID_SIZE]);
    const gridY = grid.map((_, index) => ys[Math.floor(index / GRID_SIZE)]);
    const arrays = runForward(gridX, gridY);
    const { keys, level } = network.decisionVariable;
    const classScores = keys.map((key) => arrays.get(key));
    if (keys.length === 1) classScores.unshift(grid.fill(level));
    const plot = new Plot(element, ...ranges, this.colours);
    const toPoint = (column, row) =>
      plot.toSvgPoint(xs[0] + column * (xs[1] - xs[0]), ys[0] + row * (ys[1] - ys[0]));
    const regions = classScores.map((scores) => {
      const otherScores = classScores.filter((other) => other !== scores);
      return traceRegion(computeMargins(scores, otherScores), toPoint);
    });
    for (const [classIndex, { area }] of regions.entries()) {
      const colour = this.colours.palette[classIndex];
      const fill = colour ? tintColour(colour, 0.16) : tintColour("000000", 0.06 * classIndex);
      plot.shapes.push(`<path d="${area}" fill="${fill}"/>`);
    }
    for (const { border } of regions.slice(1)) plot.addPath(border, "#000", 0.9);
    plot.renderWithAxes();
    for (const [index, marker] of [...element.nextElementSibling.children].entries()) {
      marker.setAttribute("transform", `translate(${plot.toSvgPoint(...points[index])})`);
    }
    this.hasBoundary = regions.filter(({ area }) => area).length > 1;
  }

  /** Plots each hidden unit's weighted activation, and their sum, against the only input. */
  drawSteps(element, { network, floats, points, runForward }) {
    const { units, sumKey } = network.stepsPlot;
    const activeUnits = units.filter(({ weight }) => floats.get(weight));
    const centres = activeUnits.map(
      ({ weight, bias }) => -(floats.get(bias) ?? 0) / floats.get(weight),
    );
    const widths = activeUnits.map(({ weight }) => 3 / Math.abs(floats.get(weight)));
    const centre = computeQuantile(centres, 0.5);
    const width = computeQuantile(widths, 0.5);
    const extremes = [0.05, 0.95].map((probability) =>
      computeQuantile([...centres, 0], probability),
    );
    const xRange = computePaddedRange(
      [...extremes, centre - width, centre + width, ...points.flat()],
      0.2,
    );
    const xs = linspace(xRange, CURVE_POINT_COUNT);
    const arrays = runForward(xs);
    const terms = units.map(({ activation, outputWeight }) =>
      arrays.get(activation).map((value) => value * floats.get(outputWeight)),
    );
    const total = arrays.get(sumKey);
    const yRange = computePaddedRange([...terms, total].flatMap((curve) => [...curve]));
    const plot = new Plot(element, xRange, yRange, this.colours);
    const { grey, palette } = this.colours;
    if (xRange[0] < 0 && xRange[1] > 0) plot.addCurve([0, 0], yRange, tintColour(grey, 0.4), 0.4);
    if (yRange[0] < 0 && yRange[1] > 0) plot.addCurve(xRange, [0, 0], tintColour(grey, 0.4), 0.4);
    for (const [index, term] of terms.entries()) {
      const colour = terms.length > 1 ? (palette[index] ?? grey) : grey;
      plot.addCurve(xs, term, `#${colour}`, 0.7, true);
    }
    plot.addCurve(xs, total, "#000", 1.3);
    plot.renderWithAxes();
  }
}
