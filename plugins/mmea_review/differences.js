// The alignment of two records' statements, and the highlighting of differences between their values.

import { createElement } from "dom.js";

/** The limit on statements, words or characters in all-pairs comparisons, so that a huge record renders quickly. */
const MAX_COMPARED_COUNT = 300;
const MIN_ALIGNMENT_SCORE = 0.4;

/** Return `word` in lower case, without surrounding punctuation other than a number's sign. */
const normalizeWord = word => word.toLowerCase().replace(/^(?:(?![-.]\d)[-.,;:!?'"()[\]/])+|[-.,;:!?'"()[\]/]+$/g, "");
const splitWords = text => text.split(/\s+/).map(normalizeWord).filter(Boolean);
export const areValuesEqual = (first, second) => splitWords(first).join(" ") === splitWords(second).join(" ");

function getTrigrams(text) {
  const padded = ` ${text.slice(0, MAX_COMPARED_COUNT).toLowerCase()} `;
  return new Set(Array.from({ length: padded.length - 2 }, (_, index) => padded.slice(index, index + 3)));
}

/** Return a one-to-one map from `sources` to `targets`, of statements with the same key or similar values. */
export function alignStatements(sources, targets) {
  const addTrigrams = statements =>
    statements.slice(0, MAX_COMPARED_COUNT).map(statement => [statement, getTrigrams(statement.value)]);
  const targetTrigrams = addTrigrams(targets);
  const candidates = addTrigrams(sources).flatMap(([source, first]) =>
    targetTrigrams.map(([target, second]) => {
      const diceCoefficient = (2 * first.intersection(second).size) / (first.size + second.size || 1);
      return { source, target, score: diceCoefficient + (source.key.toLowerCase() === target.key.toLowerCase()) };
    }),
  );
  const ranked = candidates.filter(({ score }) => score >= MIN_ALIGNMENT_SCORE).sort((p, q) => q.score - p.score);
  const alignment = new Map();
  const usedTargets = new Set();
  for (const { source, target } of ranked) {
    if (alignment.has(source) || usedTargets.has(target)) continue;
    alignment.set(source, target);
    usedTargets.add(target);
  }
  return alignment;
}

/** Return the lengths of the common prefix and the common suffix of two arrays of characters. */
function getCommonAffixLengths(first, second) {
  const isEqualAt = index => first.at(index).toLowerCase() === second.at(index).toLowerCase();
  const maxLength = Math.min(first.length, second.length);
  let prefix = 0;
  let suffix = 0;
  while (prefix < maxLength && isEqualAt(prefix)) prefix++;
  while (prefix + suffix < maxLength && isEqualAt(-1 - suffix)) suffix++;
  return [prefix, suffix];
}

/** Return the [start, end] of `characters` to highlight: all, unless one of `unmatchedWords` is similar. */
function findDifferingRange(characters, unmatchedWords) {
  const affixes = unmatchedWords.map(word => getCommonAffixLengths(characters, word));
  const [prefix, suffix] = affixes.find(([start, end]) => start + end > characters.length / 2) ?? [0, 0];
  if (prefix + suffix < characters.length) return [prefix, characters.length - suffix];
  // Deleted characters cannot be highlighted, so those around the gap are.
  return [Math.max(0, prefix - 1), prefix + 1];
}

/** Return `text` as nodes, with the parts that `otherText` lacks in `mark` elements. */
export function highlightDifferences(text, otherText) {
  const words = new Set(splitWords(text));
  const otherWords = new Set(splitWords(otherText));
  const unmatchedWords = otherText
    .split(/\s+/)
    .filter(word => !words.has(normalizeWord(word)))
    .slice(0, MAX_COMPARED_COUNT)
    .map(word => [...word]);
  const container = createElement("span", {});
  let pendingText = "";
  for (const [index, word] of text.split(/(\s+)/).entries()) {
    if (!normalizeWord(word).trim() || otherWords.has(normalizeWord(word))) {
      pendingText += word;
      continue;
    }
    const characters = [...word];
    const [start, end] = findDifferingRange(characters, index < MAX_COMPARED_COUNT ? unmatchedWords : []);
    pendingText += characters.slice(0, start).join("");
    // Highlights that only whitespace separates are merged.
    if (!container.lastChild || pendingText.trim()) container.append(pendingText, createElement("mark", {}));
    else container.lastChild.append(pendingText);
    container.lastChild.append(characters.slice(start, end).join(""));
    pendingText = characters.slice(end).join("");
  }
  return [container, pendingText];
}
