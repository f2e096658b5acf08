// Draws the plan, from sources through summaries to queries.

// Past this many queries the plan is drawn a part at a time, and queries with the same inputs share a box.
const FEW_QUERIES = 12;
const MOST_BOXES = 60;
const BOX_HEIGHT = { source: 56, summary: 76, query: 56 };
const COLUMN_GAP = 44;
const MARGIN = 14;
const LOWEST_LONE_SOURCE = 260;

class PlanGraph {
  private plan?: Plan;
  private parts: Part[] = [];
  private part?: Part;
  private selected?: Vertex;
  private chooser = byId<HTMLSelectElement>("part");

  constructor() {
    this.chooser.onchange = () => this.choose(this.parts[this.chooser.selectedIndex]?.queries[0]);
  }

  show(plan: Plan | undefined): void {
    const before = this.selected?.kind === "query" ? this.selected.query.name : undefined;
    this.plan = plan;
    this.parts = plan ? partsOf(plan) : [];
    const queries = this.parts.flatMap((part) => part.queries);
    if (queries.length <= FEW_QUERIES) this.parts = [{ sources: [], queries, price: 0 }];
    const title = ({ sources, queries }: Part) => {
      const more = sources.length > 1 ? ` and ${whole(sources.length - 1)} more` : "";
      return `${sources[0]?.slice(0, 60) ?? "No source"}${more}: ${counted(queries.length, "query", "queries")}`;
    };
    fill(this.chooser, ...this.parts.map((part) => make("option", "", title(part))));
    fill(byId("part-count"), `${whole(this.parts.length)} independent parts, the dearest first`);
    byId("parts").hidden = this.parts.length < 2;
    this.choose(queries.find((vertex) => vertex.query.name === before) ?? queries[0]);
  }

  select(query: PlannedQuery): void {
    const isIt = (vertex: QueryVertex) => vertex.query.name === query.name && vertex.query.step === query.step;
    this.choose(this.parts.flatMap((part) => part.queries).find(isIt));
    byId("plan").scrollIntoView({ block: "nearest" });
  }

  draw(): void {
    const holder = byId("graph");
    if (!this.part || !this.plan) {
      fill(byId("details"));
      return fill(holder, make("p", "empty", "Nothing is planned yet."));
    }
    const groups = this.groups(this.part);
    const drawn = groups.slice(0, MOST_BOXES);
    const chosen = groups.find((group) => group.some((vertex) => vertex === this.selected));
    if (chosen && !drawn.includes(chosen)) drawn.push(chosen);
    const canvas = this.layOut(drawn, holder.clientWidth);
    const left = sum(groups, (group) => group.length) - sum(drawn, (group) => group.length);
    const rest = `${counted(left, "more query is", "more queries are")} not drawn. Choose one in the list to see it.`;
    fill(holder, canvas, left > 0 && make("p", "empty", rest));
    this.showDetails(chosen);
  }

  private choose(query: QueryVertex | undefined): void {
    this.selected = query;
    this.part = this.parts.find((part) => query && part.queries.includes(query));
    this.chooser.selectedIndex = this.parts.indexOf(this.part!);
    this.draw();
    const holder = byId("graph");
    holder.scrollTop = (holder.querySelector<HTMLElement>(".selected")?.offsetTop ?? 0) - holder.clientHeight / 2;
  }

  private groups({ queries }: Part): QueryVertex[][] {
    const groups = new Map<unknown, QueryVertex[]>();
    for (const vertex of queries) {
      const { execution, summaries, reads } = vertex.query;
      const key = queries.length > FEW_QUERIES ? JSON.stringify([execution, summaries, reads]) : vertex;
      groups.set(key, [...(groups.get(key) ?? []), vertex]);
    }
    return [...groups.values()];
  }

  private layOut(groups: QueryVertex[][], room: number): HTMLElement {
    const groupOf = new Map<Vertex, QueryVertex[]>(groups.map((group) => [group[0]!, group]));
    const vertices = new Set<Vertex>(groupOf.keys());
    for (const vertex of vertices) for (const input of vertex.inputs) vertices.add(input);
    const ids = new Map([...vertices].map((vertex, index) => [vertex, `v${index}`]));
    const width = Math.max(170, (room - 2 * MARGIN - 2 * COLUMN_GAP) / 3);

    const layout = new dagre.graphlib.Graph();
    layout.setGraph({ rankdir: "LR", nodesep: 10, edgesep: 4, ranksep: COLUMN_GAP, marginx: MARGIN, marginy: MARGIN });
    for (const [vertex, id] of ids) layout.setNode(id, { width, height: BOX_HEIGHT[vertex.kind] });
    const edges = [...vertices].flatMap((to) => to.inputs.map((from) => ({ from, to })));
    const isDirect = ({ from, to }: (typeof edges)[0]) => from.kind === "source" && to.kind === "query";
    for (const edge of edges)
      layout.setEdge(ids.get(edge.from)!, ids.get(edge.to)!, { minlen: isDirect(edge) ? 2 : 1 });
    dagre.layout(layout);

    // The library orders each column. A query that reads nothing still belongs in the last.
    const left = (vertex: Vertex) =>
      MARGIN + ["source", "summary", "query"].indexOf(vertex.kind) * (width + COLUMN_GAP);
    const middle = (vertex: Vertex): number => layout.node(ids.get(vertex)!).y;
    const loose = [...vertices].filter((vertex) => vertex.kind === "query" && !vertex.inputs.length);
    let bottom = Math.max(
      0,
      ...[...vertices]
        .filter((vertex) => !loose.includes(vertex))
        .map((vertex) => middle(vertex) + BOX_HEIGHT[vertex.kind] / 2),
    );
    for (const vertex of loose)
      layout.node(ids.get(vertex)!).y = (bottom += BOX_HEIGHT.query + 10) - BOX_HEIGHT.query / 2;

    // In the middle of a long column, a lone source would be out of sight.
    const [source, another] = [...vertices].filter((vertex) => vertex.kind === "source");
    if (source && !another) layout.node(ids.get(source)!).y = Math.min(middle(source), LOWEST_LONE_SOURCE);

    const lit = this.lineage(groups);
    const lines = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    for (const edge of edges) {
      const { from, to } = edge;
      const curve = (x: number, y: number, toY: number) =>
        `C${x + COLUMN_GAP / 2},${y} ${x + COLUMN_GAP / 2},${toY} ${x + COLUMN_GAP},${toY}`;
      const start = left(from) + width;
      // A direct read passes between the summaries, where the library has left it a lane.
      const points: { y: number }[] = layout.edge(ids.get(from)!, ids.get(to)!).points;
      const lane = isDirect(edge) ? points[points.length >> 1]!.y : middle(to);
      const onward = isDirect(edge) ? `h${width} ${curve(left(to) - COLUMN_GAP, lane, middle(to))}` : "";
      const path = document.createElementNS(lines.namespaceURI, "path");
      path.setAttribute("d", `M${start},${middle(from)} ${curve(start, middle(from), lane)} ${onward}`);
      path.setAttribute("class", `${isDirect(edge) ? "direct" : ""} ${lit.has(from) && lit.has(to) ? "lit" : ""}`);
      lines.append(path);
    }
    const boxes = [...vertices].map((vertex) => {
      const box = this.box(vertex, groupOf.get(vertex) ?? []);
      const height = BOX_HEIGHT[vertex.kind];
      Object.assign(box.style, {
        left: `${left(vertex)}px`,
        top: `${middle(vertex) - height / 2}px`,
        width: `${width}px`,
        height: `${height}px`,
      });
      return box;
    });
    const canvas = make("div", "canvas", lines, ...boxes);
    Object.assign(canvas.style, {
      width: `${3 * width + 2 * COLUMN_GAP + 2 * MARGIN}px`,
      height: `${bottom + MARGIN}px`,
    });
    return canvas;
  }

  // What the selected box reads and what reads it, however indirectly.
  private lineage(groups: QueryVertex[][]): Set<Vertex> {
    const start = groups.find((group) => group.some((vertex) => vertex === this.selected))?.[0] ?? this.selected!;
    const reach = (way: "inputs" | "outputs") => {
      const reached = new Set([start]);
      for (const vertex of reached) for (const next of vertex[way]) reached.add(next);
      return [...reached];
    };
    return new Set([...reach("inputs"), ...reach("outputs")]);
  }

  private box(vertex: Vertex, group: QueryVertex[]): HTMLElement {
    const [title, ...notes] = this.linesOf(vertex, group);
    const isSelected = vertex === this.selected || group.some((member) => member === this.selected);
    const select = () => {
      this.selected = vertex;
      this.draw();
      byId("graph").querySelector<HTMLElement>(".selected")?.focus({ preventScroll: true });
    };
    const box = button(
      `box ${vertex.kind} ${isSelected ? "selected" : ""}`,
      select,
      make("div", "title", title),
      ...notes.map((note) => make("div", "note", note)),
    );
    box.title = title!;
    if (vertex.kind === "query") box.dataset.execution = vertex.query.execution;
    return box;
  }

  private linesOf(vertex: Vertex, group: QueryVertex[]): string[] {
    const price = `${priceText(this.plan!, priceOf(vertex))} a month`;
    if (vertex.kind === "source") {
      return [vertex.name, vertex.scan ? `${whole(vertex.scan.series)} series · ${price}` : "source"];
    }
    if (vertex.kind === "summary") {
      const { summary } = vertex;
      const by = summary.grouping?.length ? ` by ${summary.grouping.join(", ")}` : "";
      const held = summary.materialization !== "query" && `${bytesText(summary.memory_bytes)} · ${price}`;
      const isSteps = summary.family === "KeptSteps";
      const title = isSteps
        ? readable(summary.of ?? summary.scan)
        : `${summary.family}${summary.of ? ` of ${summary.of}` : ""}${by}`;
      return [title, `${isSteps ? "steps, " : ""}${cutOf(summary)}`, held || `built ${WHEN_BUILT.query}`];
    }
    const { execution, accuracy, accepted } = vertex.query;
    const name = withoutComments(vertex.query.name);
    if (group.length > 1) return [counted(group.length, "query", "queries"), `${execution} · ${name}, …`];
    const bound = accepted.endsWith("exact")
      ? "exact"
      : `within ${accuracy?.max_error}, ${/accepted (\w+)/.exec(accepted)?.[1]}`;
    return [name, `${execution} · ${bound}`];
  }

  private showDetails(group: QueryVertex[] | undefined): void {
    const members = make("select", "", ...(group ?? []).map((vertex) => make("option", "", vertex.query.name)));
    members.ariaLabel = "The queries in this box";
    members.selectedIndex = group?.findIndex((vertex) => vertex === this.selected) ?? -1;
    members.onchange = () => this.choose(group![members.selectedIndex]);
    fill(byId("details"), members.length > 1 && members, ...vertexDetails(this.plan!, this.selected!));
  }
}
