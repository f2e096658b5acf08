// All that the page shows is built here, from elements and text nodes. No string is ever parsed as markup.

type Child = Node | string | null | undefined | false;

function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  if (className) element.className = className;
  fill(element, ...children);
  return element;
}

function button(className: string, act: () => void, ...children: Child[]): HTMLButtonElement {
  const element = make("button", className, ...children);
  element.type = "button";
  element.onclick = act;
  return element;
}

function byId<Kind extends HTMLElement = HTMLElement>(id: string): Kind {
  return document.getElementById(id) as Kind;
}

function badge(execution: string): HTMLElement {
  const element = make("span", "badge", execution);
  element.dataset.execution = execution;
  return element;
}

function themeColor(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}
