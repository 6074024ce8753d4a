// A set of decisions on pairs of records. A verdict is "accept" or "reject". A change is [record, record, verdict],
// where the verdict null withdraws a decision.

const NO_VERDICTS = new Map();

export class VerdictGraph {
  #edges = new Map();
  #isTransitive;

  /** With `isTransitive`, as in clusters, a change withdraws the earlier decisions that contradict it. */
  constructor(isTransitive) {
    this.#isTransitive = isTransitive;
  }

  /** Return the decisions on `record` as a map from the other record to the verdict. */
  getVerdicts(record) {
    return this.#edges.get(record) ?? NO_VERDICTS;
  }

  getVerdict(a, b) {
    return this.getVerdicts(a).get(b) ?? null;
  }

  /** Return the records whose pair with `record` has `verdict`. */
  getPartners(record, verdict) {
    return [...this.getVerdicts(record).keys()].filter(other => this.getVerdict(record, other) === verdict);
  }

  /** Yield every decision as [left, right, verdict]. */
  *[Symbol.iterator]() {
    for (const [a, others] of this.#edges) for (const [b, verdict] of others) if (a < b) yield [a, b, verdict];
  }

  /** Set one verdict, without checking for contradictions. */
  setVerdict(a, b, verdict) {
    this.#setEdge(a, b, verdict);
    this.#setEdge(b, a, verdict);
  }

  #setEdge(source, target, verdict) {
    if (!this.#edges.has(source)) this.#edges.set(source, new Map());
    if (verdict) this.#edges.get(source).set(target, verdict);
    else this.#edges.get(source).delete(target);
  }

  /** Return the records that accepted pairs connect to `record`, each with its predecessor on the path. */
  getComponent(record) {
    const predecessors = new Map([[record, undefined]]);
    for (const current of predecessors.keys()) {
      for (const other of this.getPartners(current, "accept")) {
        if (!predecessors.has(other)) predecessors.set(other, current);
      }
    }
    return predecessors;
  }

  /** Return whether the decisions on other pairs imply a verdict on (`a`, `b`). */
  isImplied(a, b) {
    if (!this.#isTransitive) return false;
    const component = this.getComponent(a);
    const isRejected = record => this.getPartners(record, "reject").some(other => component.has(other));
    return component.has(b) || this.getComponent(b).keys().some(isRejected);
  }

  /** Apply `changes`. Return [record, record, previous verdict] for each write, withdrawals included, in order. */
  applyChanges(changes) {
    const writes = [];
    const write = (a, b, verdict) => {
      const previous = this.getVerdict(a, b);
      if (previous !== verdict) writes.push([a, b, previous]);
      this.setVerdict(a, b, verdict);
    };
    for (const change of changes) write(...change);
    if (!this.#isTransitive) return writes;
    // A component that has been checked once cannot gain a contradiction by later withdrawals.
    const checked = new Set();
    for (const [a, b] of changes.filter(([, , verdict]) => verdict === "reject")) this.#disconnect(a, b, write);
    for (const [a] of changes.filter(([, , verdict]) => verdict === "accept")) {
      if (checked.has(a)) continue;
      const component = this.getComponent(a);
      for (const record of component.keys()) {
        checked.add(record);
        for (const other of this.getPartners(record, "reject")) if (component.has(other)) write(record, other, null);
      }
    }
    return writes;
  }

  /** Withdraw accepted pairs of `b` until no path connects it to `a`. */
  #disconnect(a, b, write) {
    for (let component = this.getComponent(a); component.has(b); component = this.getComponent(a)) {
      write(b, component.get(b), null);
    }
  }

  /** Return the result of `callback(writes)` with `changes` applied temporarily. */
  simulateChanges(changes, callback) {
    const writes = this.applyChanges(changes);
    try {
      return callback(writes);
    } finally {
      for (const write of writes.toReversed()) this.setVerdict(...write);
    }
  }
}
