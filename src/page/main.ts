// Starts the page: for a plan in a file, or for a running server.

const POLL_MILLISECONDS = 5000;
// Explaining a plan takes the server up to a few seconds, so it is asked for only when there is reason to.
const PLAN_LIFE_MILLISECONDS = 60_000;
const MEASUREMENTS = 3;

function showPlanFile(plan: Plan): void {
  const graph = new PlanGraph();
  fill(byId("status"), plan.search.optimal ? "A plan, proven optimal" : "A plan, not proven optimal");
  fill(byId("tiles"), ...planTiles(plan, true));
  new QueryTable(false, (query) => graph.select(query)).show(joinRows(plan, undefined));
  graph.show(plan);
  onresize = () => graph.draw();
}

class LivePage {
  private server: Server;
  private graph = new PlanGraph();
  private table = new QueryTable(true, (query) => this.graph.select(query));
  private plots = new Plots();
  private trial: TrialBox;
  private traffic?: Traffic;
  private plan?: Plan;
  private planned = { at: 0, queries: 0 };
  // Grows with each change of side or identity, so that a late reply for the one before is dropped.
  private view = 0;
  private isMeasuring = false;

  constructor(private served: Served) {
    this.server = new Server(
      served.metrics && location.hash !== "#tables" ? "metrics" : served.tables ? "tables" : "metrics",
    );
    this.trial = new TrialBox(this.server, () => void this.refresh());
    for (const element of document.querySelectorAll<HTMLElement>("[data-live]")) element.hidden = false;
    byId("token-field").hidden = !served.takes_token;
    byId("apply").onclick = () => this.applyIdentity();
    byId("measure").onclick = () => void this.measure();
    byId<HTMLSelectElement>("identities").onchange = (event) => {
      this.server.identity = (event.target as HTMLSelectElement).value;
      this.restart();
    };
    onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => {
      this.show();
      this.graph.draw();
    };
    this.turnTo(this.server.side);
    void this.poll();
  }

  private async poll(): Promise<void> {
    for (;;) {
      await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));
      if (!document.hidden) await this.refresh();
    }
  }

  private turnTo(side: Side): void {
    Object.assign(this.server, { side, identity: "" });
    const tab = (to: Side, title: string) =>
      button(to === side ? "current" : "", () => this.turnTo((location.hash = to)), title);
    if (this.served.metrics && this.served.tables)
      fill(byId("sides"), tab("metrics", "Metrics"), tab("tables", "Tables"));
    this.trial.reset();
    this.restart();
  }

  private applyIdentity(): void {
    try {
      this.server.setHeaders(byId<HTMLTextAreaElement>("headers").value);
    } catch (error) {
      return this.announce("error", (error as Error).message);
    }
    Object.assign(this.server, { token: byId<HTMLInputElement>("token").value.trim(), identity: "" });
    byId<HTMLDetailsElement>("identity").open = false;
    this.restart();
  }

  private restart(): void {
    ++this.view;
    this.traffic = this.plan = undefined;
    this.graph.show(undefined);
    this.show();
    void this.refresh();
  }

  private async refresh(): Promise<void> {
    const view = this.view;
    try {
      const traffic = await this.server.traffic();
      if (view !== this.view) return;
      if (!this.server.identity && traffic.identities[0]) {
        this.server.identity = String(traffic.identities[0].id);
        return this.restart();
      }
      this.traffic = traffic;
      this.announce("", traffic.has_others && !traffic.queries.length ? this.hintAtOthers() : "");
      this.show();
      const queries = traffic.queries.length;
      const age = Date.now() - this.planned.at;
      if (this.plan && age < (queries === this.planned.queries ? PLAN_LIFE_MILLISECONDS : 2 * POLL_MILLISECONDS))
        return;
      const plan = await this.server.plan();
      if (view !== this.view) return;
      this.planned = { at: Date.now(), queries };
      this.graph.show((this.plan = plan));
      this.show();
    } catch (error) {
      if (view === this.view) this.announce("error", `precis did not answer: ${(error as Error).message}`);
    }
  }

  private hintAtOthers(): string {
    const token = this.served.takes_token ? "or the operator's token" : "or start precis with --page-token-file";
    return `Only other identities, such as Grafana's, have asked queries. To see one's, give its headers under Identity, ${token}.`;
  }

  private announce(className: string, text: string): void {
    Object.assign(byId("notice"), { className, textContent: text, hidden: !text });
  }

  private show(): void {
    const { traffic, plan } = this;
    const rows = joinRows(plan, traffic);
    fill(byId("tiles"), ...(traffic ? trafficTiles(traffic, rows) : []), ...(plan ? planTiles(plan, false) : []));
    this.table.show(rows);
    byId("plots").hidden = !traffic;
    if (traffic) this.plots.show(traffic, rows, this.server.side);
    byId<HTMLButtonElement>("measure").disabled = !rows.some((row) => row.seen?.measurable);

    const chooser = byId<HTMLSelectElement>("identities");
    const identities = traffic?.identities ?? [];
    chooser.hidden = !identities.length;
    if (document.activeElement === chooser && chooser.length) return;
    fill(chooser, ...identities.map(({ id, label }) => new Option(label, String(id))));
    chooser.value = this.server.identity;
  }

  // One request at a time, so that none slows another. A second click stops it.
  private async measure(): Promise<void> {
    this.isMeasuring = !this.isMeasuring;
    const view = this.view;
    const queries = this.table.matching().flatMap(({ seen }) => (seen?.measurable ? [seen] : []));
    if (!this.isMeasuring) return;
    const failures: string[] = [];
    for (const [index, query] of queries.entries()) {
      fill(byId("measure"), `Stop: ${index + 1} of ${whole(queries.length)}`);
      for (let turn = 0; turn < MEASUREMENTS && this.isMeasuring && view === this.view; ++turn) {
        await this.server.measure(query).catch((error: Error) => failures.push(error.message));
      }
    }
    this.isMeasuring = false;
    fill(byId("measure"), "Measure gains");
    await this.refresh();
    if (failures.length) this.announce("error", `${counted(failures.length, "measurement")} failed: ${failures[0]}`);
  }
}

const start: Plan | Served = JSON.parse(byId("start").textContent!);
if ("queries" in start) showPlanFile(start);
else new LivePage(start);
