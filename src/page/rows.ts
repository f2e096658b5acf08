// Each query, with what the plan predicts of it and what the server has measured.

interface Row {
  text: string;
  planned?: PlannedQuery;
  seen?: SeenQuery;
}

interface Times {
  own: number;
  raw: number;
  basis: "measured" | "predicted";
}

function textOf(query: PlannedQuery): string {
  return query.promql ?? query.sql ?? "";
}

function joinRows(plan: Plan | undefined, traffic: Traffic | undefined): Row[] {
  const key = (text: string) => text.trim().replace(/;$/, "");
  const rows: Row[] = (plan?.queries ?? []).map((planned) => ({ text: textOf(planned), planned }));
  const byText = new Map<string, Row[]>();
  for (const row of rows) byText.set(key(row.text), [...(byText.get(key(row.text)) ?? []), row]);
  for (const seen of [...(traffic?.queries ?? [])].sort((one, other) => one.id - other.id)) {
    const alike = byText.get(key(seen.text)) ?? [];
    const free = alike.filter((row) => !row.seen);
    const hasStep = (row: Row) => secondsIn(row.planned!.step) === secondsIn(seen.step);
    const row = free.find(hasStep) ?? (alike.length === 1 ? free[0] : undefined);
    if (row) row.seen = seen;
    else rows.push({ text: seen.text, seen });
  }
  return rows;
}

function executionOf(row: Row): string {
  return row.seen?.failed ? "failed" : (row.seen ?? row.planned!).execution;
}

function isLeftToRawEngine({ seen, planned }: Row): boolean {
  if (seen) return seen.failed || seen.execution === "forwarded" || (seen.execution === "raw" && !seen.measurable);
  return planned!.execution === "forwarded" || (planned!.execution === "raw" && planned!.sql !== undefined);
}

function reasonOf(row: Row): string {
  if (row.seen) return row.seen.reason;
  const best = row.planned!.rejected[0];
  return isLeftToRawEngine(row) && best ? `not ${best.candidate}: ${best.reason}` : "";
}

// Both times are measured or both are predicted, never one of each.
function timesOf(row: Row): Times | undefined {
  const { seen, planned } = row;
  if (isLeftToRawEngine(row)) return undefined;
  if (seen?.latency_ms && seen.raw_latency_ms)
    return { own: seen.latency_ms, raw: seen.raw_latency_ms, basis: "measured" };
  if (!planned?.latency_ms || !planned.raw_latency_ms || isLeftToRawEngine({ text: row.text, planned }))
    return undefined;
  return { own: planned.latency_ms, raw: planned.raw_latency_ms, basis: "predicted" };
}

function gainOf(row: Row): number {
  const times = timesOf(row);
  return times ? times.raw / times.own : 0;
}

// The mean over the requests that precis answered. It counts as measured only where it has no predicted part.
function overallTimes(rows: Row[]): (Times & { queries: number }) | undefined {
  const asked = rows.filter((row) => row.seen?.requests && timesOf(row));
  const measured = asked.filter((row) => timesOf(row)!.basis === "measured");
  const chosen = measured.length ? measured : asked;
  if (!chosen.length) return undefined;
  const requests = sum(chosen, (row) => row.seen!.requests);
  const mean = (which: "own" | "raw") => sum(chosen, (row) => row.seen!.requests * timesOf(row)![which]) / requests;
  return { own: mean("own"), raw: mean("raw"), basis: timesOf(chosen[0]!)!.basis, queries: chosen.length };
}
