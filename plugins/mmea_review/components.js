// The components that the pair view and the cluster view share.

import { records } from "data.js";
import { highlightDifferences } from "differences.js";
import { createButton, createElement, formatInteger } from "dom.js";
import { searchRecords } from "search.js";
import { dispatchAction, state } from "state.js";

const SEARCH_PAGE_SIZE = 8;

/** Create a button that dispatches the property `action` when it is clicked or its shortcut is pressed. */
export const createActionButton = (className, { action, ...properties }, ...children) =>
  createButton(className, { onclick: () => dispatchAction(action), action, ...properties }, children);

/** Render a statement, with its differences from the statement `counterpart` highlighted. */
export const renderStatement = ({ key, value }, counterpart) =>
  createElement(
    "div.statement",
    {},
    createElement("span.key", {}, key),
    createElement("span.value", { dir: "auto" }, counterpart ? highlightDifferences(value, counterpart.value) : value),
  );

export const renderImages = (record, { images }) =>
  images.map(data => createElement("img", { src: `data:image/jpeg;base64,${data}`, alt: records.name[record] }));

export const renderOmittedCount = ({ omittedCount }) =>
  omittedCount > 0 && createElement("p.muted", {}, `and ${formatInteger(omittedCount)} more relations`);

function renderResultCount(id, count, limit) {
  const showMore = () => (state.queries[id].limit += SEARCH_PAGE_SIZE);
  const text = `${formatInteger(count)} found${count > limit ? `, the first ${limit} shown` : ""}`;
  return [
    createElement("span.muted", { id: `${id}-count`, role: "status" }, text),
    count > limit && createActionButton("", { id: `${id}-more`, action: showMore }, "Show more"),
  ];
}

/**
 * Create the field `id`, which searches for a counterpart that the run did not propose. `filterResults` maps the
 * matching records to the eligible ones. Return the field's `element` and the `results` to display.
 */
export function createFinder(id, filterResults) {
  const { text = "", limit = SEARCH_PAGE_SIZE } = state.queries[id] ?? {};
  const results = text.trim() ? filterResults(searchRecords(text)) : [];
  const oninput = ({ target }) => {
    state.queries[id] = { text: target.value, limit: SEARCH_PAGE_SIZE };
    dispatchAction();
  };
  const label = "Find another";
  const field = createElement("input.grow", {
    id,
    type: "search",
    value: text,
    placeholder: label,
    ariaLabel: label,
    oninput,
  });
  const element = createElement("div.line", {}, field, text.trim() && renderResultCount(id, results.length, limit));
  return { element, results: results.slice(0, limit) };
}
