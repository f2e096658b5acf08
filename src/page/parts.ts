// A plan as a graph, cut into the parts that share nothing.

type Vertex = { inputs: Vertex[]; outputs: Vertex[] } & (
  | { kind: "source"; name: string; scan?: Scan }
  | { kind: "summary"; summary: Summary }
  | { kind: "query"; query: PlannedQuery }
);
type QueryVertex = Vertex & { kind: "query" };

interface Part {
  sources: string[];
  queries: QueryVertex[];
  price: number;
}

// The dearest first.
function partsOf(plan: Plan): Part[] {
  const link = (from: Vertex, to: Vertex) => {
    from.outputs.push(to);
    to.inputs.push(from);
  };
  const scans = new Map(plan.scans.map((scan) => [scan.name, scan]));
  const sources = new Map<string, Vertex>();
  const source = (name: string) => {
    if (!sources.has(name)) sources.set(name, { kind: "source", name, scan: scans.get(name), inputs: [], outputs: [] });
    return sources.get(name)!;
  };
  const summaries = new Map<string, Vertex>();
  for (const summary of plan.summaries) {
    summaries.set(summary.id, { kind: "summary", summary, inputs: [], outputs: [] });
    link(source(summary.scan), summaries.get(summary.id)!);
  }
  const queries = plan.queries.map((query) => {
    const vertex: QueryVertex = { kind: "query", query, inputs: [], outputs: [] };
    for (const id of query.summaries) link(summaries.get(id)!, vertex);
    for (const name of query.reads) link(source(name), vertex);
    return vertex;
  });

  const partOf = new Map<Vertex, Part>();
  const readingNothing: Part = { sources: [], queries: [], price: 0 };
  for (const query of queries) {
    if (!partOf.has(query)) {
      const part: Part = query.inputs.length ? { sources: [], queries: [], price: 0 } : readingNothing;
      const reached = new Set<Vertex>([query]);
      for (const vertex of reached) {
        partOf.set(vertex, part);
        if (vertex.kind === "source") part.sources.push(vertex.name);
        part.price += priceOf(vertex);
        for (const next of [...vertex.inputs, ...vertex.outputs]) reached.add(next);
      }
    }
    partOf.get(query)!.queries.push(query);
  }
  return [...new Set(partOf.values())].sort((one, other) => other.price - one.price);
}

function priceOf(vertex: Vertex): number {
  if (vertex.kind === "query") return 0;
  return (vertex.kind === "source" ? vertex.scan : vertex.summary)?.cost_per_second ?? 0;
}
