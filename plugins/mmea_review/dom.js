// Element construction and formatting. User data enters the DOM only through `append` and properties, never as HTML.

export const getElement = id => document.getElementById(id);

/** Flatten nested `children`, dropping `false`, `undefined` and empty strings. */
const flattenChildren = children => children.flat(Infinity).filter(child => child || child === 0);

/** Replace the children of `element`, and return it. */
export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
  return element;
}

/** Replace the children of `element` without detaching those that remain, which keeps their layout. */
export function patchChildren(element, ...children) {
  const nextChildren = flattenChildren(children);
  for (const child of [...element.childNodes]) if (!nextChildren.includes(child)) child.remove();
  for (const [index, child] of nextChildren.entries()) {
    if (element.childNodes[index] !== child) element.insertBefore(child, element.childNodes[index] ?? null);
  }
}

/** Create an element from a `selector` of a tag and classes, as in `createElement("p.muted", {id: "note"}, "Text")`. */
export function createElement(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes.filter(Boolean));
  return setChildren(element, children);
}

/** Create a button with `className`. The property `shortcut` is its key. */
export function createButton(className, { shortcut, ...properties }, ...children) {
  const hint = shortcut && createElement("kbd", { ariaHidden: true }, shortcut);
  return createElement(`button.${className}`, { ariaKeyShortcuts: shortcut, ...properties }, children, hint);
}

/** Create a clickable list entry: an icon for `verdict`, `name` with `note` below it, and the number `value`. */
export function createEntry({ verdict, name, note, value }, properties) {
  const icon = { accept: "✓", reject: "✗" }[verdict];
  return createButton(
    "entry",
    properties,
    createElement(`span.icon.${verdict ?? ""}`, icon && { role: "img", ariaLabel: `${verdict}ed` }, icon),
    createElement(
      "span.grow",
      {},
      createElement("span", { dir: "auto" }, name),
      note && createElement("small", { dir: "auto" }, note),
    ),
    createElement("span.muted.number", {}, formatDecimal(value)),
  );
}

export const formatDecimal = value => value?.toFixed(3);
export const formatInteger = value => Math.round(value).toLocaleString("en");
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
