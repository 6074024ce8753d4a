// The view of the number of links and their estimated precision at each threshold.

import { compareByDescendingValue, filterPairs, getEndpoints, metadata, pairs } from "data.js";
import { verdicts } from "decisions.js";
import { createElement, formatDecimal, formatInteger, setChildren } from "dom.js";
import { getNewLinks } from "lists.js";

const STEP_COUNT = 100;
const DEFAULT_THRESHOLD = 0.5;
const PLOT_AREA = { left: 58, width: 330, top: 10, bottom: 190 };

const isCalibrated = metadata.measure === "confidence";
const unitName = metadata.clustered ? "pairs" : "links";
let selectedStep;

/** Return the pairs that some threshold would give, best first: the new links, and each left record's top k. */
function getEligiblePairs() {
  const candidates = filterPairs(
    pair => !pairs.known[pair] && pairs.value[pair] !== null && verdicts.getVerdict(...getEndpoints(pair)) !== "reject",
  );
  if (metadata.clustered) return candidates.sort(compareByDescendingValue);
  const topK = metadata.topK ?? 1;
  const linkCounts = new Uint32Array(metadata.firstRight);
  for (const pair of filterPairs(pair => pairs.linked[pair])) linkCounts[pairs.left[pair]]++;
  const isOpen = pair => pairs.linked[pair] || linkCounts[pairs.left[pair]] < topK;
  return candidates
    .filter(isOpen)
    .sort(compareByDescendingValue)
    .filter(pair => pairs.linked[pair] || linkCounts[pairs.left[pair]]++ < topK);
}

/** Return the threshold that gave the run's links. Without a default, that is the value of its weakest link. */
function getRunThreshold() {
  if (metadata.threshold !== null) return metadata.threshold;
  if (isCalibrated && !metadata.partial) return DEFAULT_THRESHOLD;
  return getNewLinks().reduce((min, pair) => Math.min(min, pairs.value[pair] ?? min), Infinity);
}

/** Return the thresholds of the slider's steps for the descending `values`, and the step that has the run's own. */
function getThresholds(values) {
  // A page made from links alone has no pairs below its weakest link.
  const low = isCalibrated && !metadata.partial ? 0 : Math.floor((values.at(-1) ?? 0) * 100) / 100;
  const high = isCalibrated ? 1 : (values[0] ?? 1);
  const getThreshold = (_, step) => Number((low + ((high - low) * step) / STEP_COUNT).toFixed(4));
  const thresholds = Array.from({ length: STEP_COUNT + 1 }, getThreshold);
  const runThreshold = Math.min(getRunThreshold(), high);
  const runStep = Math.max(0, Math.round((STEP_COUNT * (runThreshold - low)) / (high - low || 1)));
  return { thresholds: thresholds.with(runStep, runThreshold), runStep };
}

/** Return the link count and the estimated precision at each step of the slider, and the run's own step. */
function computeCurve() {
  const eligible = getEligiblePairs();
  const values = eligible.map(pair => pairs.value[pair]);
  const { thresholds, runStep } = getThresholds(values);
  const points = [];
  let count = 0;
  let expectedCorrect = 0;
  for (let step = STEP_COUNT; step >= 0; step--) {
    const threshold = thresholds[step];
    for (; values[count] >= threshold; count++) {
      expectedCorrect += verdicts.getVerdict(...getEndpoints(eligible[count])) ? 1 : values[count];
    }
    const precision = count ? expectedCorrect / count : undefined;
    points[step] = { threshold, count, precision, expectedWrong: count - expectedCorrect };
  }
  return { points, runStep };
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return setChildren(element, children);
}

/** Render a line chart of the property `field` of `points`, with a vertical axis from `low` to `high`. */
function renderChart(title, points, field, [low, high], formatLabel) {
  const { left, width, top, bottom } = PLOT_AREA;
  const getX = step => left + (width * step) / STEP_COUNT;
  const getY = value => bottom - ((bottom - top) * (value - low)) / (high - low || 1);
  const vertices = points.flatMap((point, step) =>
    point[field] === undefined ? [] : `${getX(step)},${getY(point[field])}`,
  );
  const gridLines = [low, (low + high) / 2, high].map(level => [
    createSvgElement("path", { class: "grid", d: `M${left},${getY(level)}H${left + width}` }),
    createSvgElement("text", { x: left - 6, y: getY(level) + 4, "text-anchor": "end" }, formatLabel(level)),
  ]);
  const ticks = [0, 25, 50, 75, 100].map(step =>
    createSvgElement(
      "text",
      { x: getX(step), y: bottom + 18, "text-anchor": "middle" },
      points[step].threshold.toFixed(2),
    ),
  );
  const selectedValue = points[selectedStep][field];
  const chart = createSvgElement(
    "svg",
    { viewBox: "0 0 404 214", role: "img", "aria-label": `${title} at each threshold` },
    gridLines,
    ticks,
    createSvgElement("polyline", { class: "curve", points: vertices.join(" ") }),
    createSvgElement("path", { class: "cursor", d: `M${getX(selectedStep)},${top}V${bottom}` }),
    selectedValue !== undefined &&
      createSvgElement("circle", { cx: getX(selectedStep), cy: getY(selectedValue), r: 4 }),
  );
  return createElement("section", {}, createElement("h3", {}, title), chart);
}

function renderCharts(points) {
  const maxCount = points[0].count + (points[0].count % 2);
  const minPrecision = Math.floor(Math.min(0.9, ...points.map(point => point.precision ?? 1)) * 10) / 10;
  return [
    renderChart(`New ${unitName}`, points, "count", [0, maxCount], formatInteger),
    isCalibrated &&
      renderChart("Estimated precision", points, "precision", [minPrecision, 1], level => level.toFixed(2)),
  ];
}

function renderFigures({ threshold, count, precision, expectedWrong }) {
  const renderFigure = (id, text, label) =>
    createElement("p", {}, createElement("strong.number", { id }, text), createElement("span.muted", {}, label));
  return [
    renderFigure("minimum", String(threshold), `minimum ${metadata.measure}`),
    renderFigure("link-count", formatInteger(count), `new ${unitName}`),
    isCalibrated && [
      renderFigure("precision", formatDecimal(precision) ?? "none", "estimated precision"),
      renderFigure("wrong-count", formatInteger(expectedWrong), "likely wrong"),
    ],
  ];
}

/** Render the explanation below the slider, around the element `option` with the command-line option. */
function renderExplanation(option) {
  const basis = isCalibrated
    ? "Precision is the mean confidence, with accepted pairs as 1 and rejected ones left out."
    : "This matcher's scores are not probabilities, so they give no estimate of precision.";
  const advice = !metadata.clustered && [" To use this threshold, run again with ", option, "."];
  return createElement("p.muted", {}, `This run gave ${formatInteger(getNewLinks().length)}. ${basis}`, advice);
}

export function renderThresholdView() {
  const { points, runStep } = computeCurve();
  selectedStep ??= runStep;
  const figures = createElement("div.figures", {});
  const charts = createElement("div.columns", {});
  const option = createElement("code", {});
  const slider = createElement("input", {
    id: "threshold",
    type: "range",
    max: STEP_COUNT,
    value: selectedStep,
    ariaLabel: "Threshold",
    oninput: updateSelection,
  });
  function updateSelection() {
    selectedStep = slider.valueAsNumber;
    const point = points[selectedStep];
    slider.ariaValueText = `${point.threshold}: ${formatInteger(point.count)} ${unitName}`;
    setChildren(option, `--threshold ${point.threshold}`);
    setChildren(figures, renderFigures(point));
    setChildren(charts, renderCharts(points));
  }
  updateSelection();
  return [createElement("section", {}, figures, slider, renderExplanation(option)), charts];
}
