// The user's steps, persisted in localStorage. Each step has its own key, so that tabs never overwrite each other.

import { metadata } from "data.js";

// A page made from links alone has too few values to tell data sets apart, so its steps are scoped to its path.
const KEY_PREFIX = `mmea review ${metadata.partial ? location.pathname : ""}\n`;
const PROBE_KEY = "mmea probe";
const PROBE_LENGTH = 200;

const stepCache = new Map();
const unsavedKeys = new Set();

/** Return the result of `callback(localStorage)`, or undefined if storage is full or unavailable. */
function tryStorage(callback) {
  try {
    return callback(localStorage);
  } catch {
    return undefined;
  }
}

const saveItem = (key, text) => tryStorage(storage => storage.setItem(key, text) ?? true);
const loadStep = key => tryStorage(storage => JSON.parse(storage.getItem(key)));
const removeItem = key => tryStorage(storage => storage.removeItem(key));

const isWritable = saveItem(PROBE_KEY, "-".repeat(PROBE_LENGTH));
removeItem(PROBE_KEY);

export const hasUnsavedSteps = () => unsavedKeys.size > 0;
export const isStorageFailing = () => !isWritable || hasUnsavedSteps();

/** Save pending steps, and return the steps of all tabs as [key, step], oldest first. */
export function readSteps() {
  for (const key of unsavedKeys) if (saveItem(key, JSON.stringify(stepCache.get(key)))) unsavedKeys.delete(key);
  const keys = new Set(tryStorage(Object.keys)?.filter(key => key.startsWith(KEY_PREFIX))).union(unsavedKeys);
  for (const key of stepCache.keys()) if (!keys.has(key)) stepCache.delete(key);
  for (const key of keys) if (!stepCache.has(key)) stepCache.set(key, loadStep(key));
  return [...keys]
    .sort()
    .map(key => [key, stepCache.get(key)])
    .filter(([, step]) => step?.verdicts);
}

/** Add `step`, which the next `readSteps` saves. */
export function appendStep(step) {
  // The new key sorts last even if the clock was set back.
  const lastTimestamp = parseInt(readSteps().at(-1)?.[0].slice(KEY_PREFIX.length)) || 0;
  const key = `${KEY_PREFIX}${Math.max(Date.now(), lastTimestamp + 1)} ${Math.random().toString(36).slice(2, 8)}`;
  stepCache.set(key, step);
  unsavedKeys.add(key);
}

export function removeStep(key) {
  unsavedKeys.delete(key);
  removeItem(key);
}
