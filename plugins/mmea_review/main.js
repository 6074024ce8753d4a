// The entry point: renders the frame around the views, and handles the keyboard.

import { renderClusterView } from "cluster_view.js";
import { createActionButton } from "components.js";
import { renderConflicts } from "conflicts.js";
import { metadata } from "data.js";
import { getLastStep, getUnresolvedDecisions, verdicts } from "decisions.js";
import { createElement, createEntry, formatInteger, getElement, patchChildren, setChildren } from "dom.js";
import { downloadDecisions } from "download.js";
import { hasUnsavedSteps, isStorageFailing } from "journal.js";
import { LISTS } from "lists.js";
import { renderPairView } from "pair_view.js";
import {
  dispatchAction,
  getDisplayedItem,
  getItem,
  openTab,
  setPosition,
  setRenderer,
  state,
  undoLastStep,
} from "state.js";
import { renderThresholdView } from "threshold_view.js";

const VISIBLE_ROW_COUNT = 12;
const PRECEDING_ROW_COUNT = 3;
const NOTICE_TIMEOUT_MS = 6000;
const TAB_NAMES = [
  "questions",
  metadata.clustered ? "clusters" : "links",
  !metadata.partial && "unlinked",
  "decided",
  "threshold",
].filter(Boolean);
const NAVIGATION_ACTIONS = {
  arrowleft: () => setPosition(state.position - 1),
  arrowright: () => setPosition(state.position + 1),
  home: () => setPosition(0),
  end: () => setPosition(Infinity),
};

function renderListRow(position) {
  const onclick = () => dispatchAction(() => setPosition(position));
  const entry = createEntry(getItem(position), { tabIndex: -1, ariaCurrent: position === state.position, onclick });
  return createElement("li", {}, entry);
}

function renderList() {
  const { length } = state.keys;
  Object.assign(getElement("list"), { className: state.tab, hidden: !length });
  const field = Object.assign(getElement("position"), { max: length });
  if (document.activeElement !== field) field.value = state.position + 1;
  setChildren(getElement("count"), formatInteger(length));
  setChildren(getElement("hint"), LISTS[state.tab]?.hint);
  const start = Math.max(0, Math.min(state.position - PRECEDING_ROW_COUNT, length - VISIBLE_ROW_COUNT));
  const rows = Array.from({ length: Math.min(VISIBLE_ROW_COUNT, length) }, (_, index) => renderListRow(start + index));
  setChildren(getElement("items"), rows);
}

function renderView() {
  if (state.tab === "threshold" && !state.overrideItem) return renderThresholdView();
  const item = getDisplayedItem();
  if (!item) return createElement("p.empty", { id: "empty" }, LISTS[state.tab].emptyText);
  return item.cluster ? renderClusterView(item) : renderPairView(item);
}

function renderHeader() {
  const allVerdicts = [...verdicts].map(([, , verdict]) => verdict);
  for (const { verdict } of getUnresolvedDecisions()) allVerdicts.push(verdict);
  const acceptedCount = allVerdicts.filter(verdict => verdict === "accept").length;
  const rejectedCount = allVerdicts.length - acceptedCount;
  setChildren(
    getElement("tally"),
    `${formatInteger(acceptedCount)} accepted, ${formatInteger(rejectedCount)} rejected`,
  );
  setChildren(
    getElement("tools"),
    createActionButton("", { id: "undo", shortcut: "U", disabled: !getLastStep(), action: undoLastStep }, "Undo"),
    createActionButton("", { id: "download", shortcut: "D", action: downloadDecisions }, "Download"),
  );
  const renderTab = tab =>
    createActionButton(
      "",
      { id: `tab-${tab}`, ariaCurrent: tab === state.tab, action: () => openTab(tab) },
      LISTS[tab]?.title ?? "Threshold",
    );
  setChildren(getElement("tabs"), TAB_NAMES.map(renderTab));
}

let noticeTimer;

function renderNotices() {
  setChildren(getElement("notice"), state.notice);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => {
    state.notice = "";
    setChildren(getElement("notice"));
  }, NOTICE_TIMEOUT_MS);
  getElement("warning").hidden = !isStorageFailing();
  setChildren(getElement("conflicts"), renderConflicts());
}

async function renderPage() {
  const content = await renderView();
  const focused = document.activeElement;
  patchChildren(getElement("view"), content);
  renderHeader();
  renderList();
  renderNotices();
  if (state.tab !== "search" && focused !== getElement("search")) getElement("search").value = "";
  restoreFocus(focused);
  scrollToNewRecords();
}

/** Focus the element that has replaced `previous`. */
function restoreFocus(previous) {
  if (previous.isConnected || !previous.id || !getElement(previous.id)) return;
  // A field that is being typed in is reinserted, as it may hold more text than was rendered.
  if (previous.type === "search" && previous.id in state.queries) getElement(previous.id).replaceWith(previous);
  getElement(previous.id).focus({ preventScroll: true });
}

let displayedIds;

/** Scroll up to the top of the view if it displays other records than before. */
function scrollToNewRecords() {
  const elements = [...document.querySelectorAll("#comparison .id, .member:first-child .id")];
  const ids = elements.map(element => element.textContent).join();
  const view = getElement("view");
  if (ids !== displayedIds && view.getBoundingClientRect().top < 0) view.scrollIntoView();
  displayedIds = ids;
}

function handleKeyDown(event) {
  const key = event.key.toLowerCase();
  const { target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("[type=search], [type=number]")) {
    if (key === "escape" || key === "enter") target.blur();
  } else if (key in NAVIGATION_ACTIONS) {
    if (target.type === "range") return;
    event.preventDefault();
    dispatchAction(NAVIGATION_ACTIONS[key]);
  } else if (event.repeat) {
    // A held key may step through a list, but must not decide its items.
    if (key === "enter") event.preventDefault();
  } else if (key === "/") {
    event.preventDefault();
    getElement("search").select();
  } else if (/^[a-z]$/.test(key)) {
    dispatchAction(() => document.querySelector(`[aria-keyshortcuts="${key}" i]:enabled`)?.action());
  }
}

function handleClick(event) {
  const button = event.target.closest("button");
  // `detail` is the click count, and 0 for the keyboard.
  if (!button || !event.detail) return;
  // With the focus on the button, Space would decide the next pair instead of scrolling.
  button.blur();
  // The second click of a double click would decide the next pair.
  if (event.detail > 1 && !button.closest("#pager")) event.stopPropagation();
}

addEventListener("keydown", handleKeyDown);
addEventListener("click", handleClick, { capture: true });
addEventListener("storage", () => dispatchAction());
addEventListener("beforeunload", event => hasUnsavedSteps() && event.preventDefault());
getElement("search").oninput = ({ target: { value } }) =>
  dispatchAction(() => openTab(value.trim() ? "search" : "questions", value));
getElement("previous").onclick = () => dispatchAction(NAVIGATION_ACTIONS.arrowleft);
getElement("next").onclick = () => dispatchAction(NAVIGATION_ACTIONS.arrowright);
// Rendering on `change` would replace the button under the pointer between its mousedown and its click.
getElement("position").oninput = ({ target: { value } }) =>
  value && dispatchAction(() => setPosition(Math.trunc(value) - 1));
getElement("position").onblur = ({ target }) => (target.value = state.position + 1);

setRenderer(renderPage);
dispatchAction(() => openTab("questions"));
