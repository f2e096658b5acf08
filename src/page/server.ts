// Requests to precis, as the identity that the viewer has chosen.

class Server {
  headers: [string, string][] = [];
  token = "";
  identity = "";

  constructor(public side: Side) {}

  // Fails on a line that is not a header.
  setHeaders(lines: string): void {
    const headers = lines
      .split("\n")
      .filter((line) => line.trim())
      .map((line): [string, string] => {
        const [, name, value] = /^\s*([\w-]+):\s*([ -~]*)$/.exec(line) ?? [];
        if (!name) throw new Error("Each header must be 'Name: value', on a line of its own.");
        return [name, value!];
      });
    this.headers = headers;
  }

  send(path: string, more: Record<string, string>, body?: string): Promise<Response> {
    const headers = [...this.headers, ...Object.entries(more)];
    return fetch(path, { method: body === undefined ? "GET" : "POST", headers, body, cache: "no-store" });
  }

  traffic(): Promise<Traffic> {
    return this.ask("history");
  }

  plan(): Promise<Plan> {
    return this.ask("plan");
  }

  measure(query: SeenQuery): Promise<unknown> {
    return this.ask("measure", { query: String(query.id) }, "{}");
  }

  private async ask<Reply>(what: string, more: Record<string, string> = {}, body?: string): Promise<Reply> {
    const parameters = new URLSearchParams({ of: this.side, identity: this.identity, ...more });
    const headers: Record<string, string> = this.token ? { "X-Precis-Page-Token": this.token } : {};
    if (body) headers["Content-Type"] = "application/json";
    const response = await this.send(`page/${what}?${parameters}`, headers, body);
    if (response.ok) return response.json();
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.error ?? `the server answered ${response.status}`);
  }
}
