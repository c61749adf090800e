// Draws a table's lineage: boxes and lines from left to right, or rows of names if there are many.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

const nodes = new Map(all("[data-inputs]").map(page => [page.id, {
  ...page.dataset, id: page.id, name: page.querySelector("h1").textContent, readers: [],
}]));
for (const node of nodes.values()) {
  node.inputs = node.inputs.split(" ").filter(Boolean).map(id => nodes.get(id));
  for (const input of node.inputs) input.readers.push(node);
}

// The node and all that `side`, "inputs" or "readers", leads to.
function reach(node, side) {
  const found = new Set([node]);
  for (const each of found) for (const next of each[side]) found.add(next);
  return found;
}

// For each node, the longest way to it from the other `side`. A cycle is cut.
function distances(shown, side) {
  const found = new Map();
  const visit = node => {
    if (!found.has(node)) {
      found.set(node, -1);
      found.set(node, Math.max(-1, ...node[side].filter(each => shown.has(each)).map(visit)) + 1);
    }
    return found.get(node);
  };
  shown.forEach(visit);
  return found;
}

const MOST_BOXES = 45, MOST_IN_A_COLUMN = 12, MOST_COLUMNS = 7;
const HEIGHT = 44, SPACE = 10, GAP = 44;
const SEVERITY = ["failed", "stale", "unknown", "never_run", "warning", "ok", ""];
const worstFirst = (a, b) => SEVERITY.indexOf(a.health) - SEVERITY.indexOf(b.health) || a.name.localeCompare(b.name, "en", { numeric: true });

// Without a `centre`, the whole project, if that is small enough to be read.
function drawLineage(frame, centre) {
  const up = centre ? reach(centre, "inputs") : new Set(nodes.values());
  const down = centre ? reach(centre, "readers") : new Set();
  const depth = new Map([...distances(down, "inputs"), ...[...distances(up, "readers")].map(([node, far]) => [node, -far])]);
  const depths = [...new Set(depth.values())].sort((a, b) => a - b);
  const layers = depths.map(at => [...depth.keys()].filter(node => depth.get(node) == at).sort(worstFirst));
  const small = depth.size <= MOST_BOXES && layers.length <= MOST_COLUMNS && layers.every(layer => layer.length <= MOST_IN_A_COLUMN);
  if (!centre && !small) return;
  const counts = centre ? ` ${up.size - 1} upstream, ${down.size - 1} downstream` : "";
  frame.append(make("h2", "", "Lineage", make("span", "note", counts)));
  const graph = frame.appendChild(make("div", `group ${small ? "boxes" : "rows"}`));
  const links = new Map(layers.flat().map(node => {
    const link = make("a", `${small ? "box" : "chip"} ${node.health} ${"loaded" in node ? "" : "source"}`, make("span", "", node.name));
    const state = node.health.replace("_", " ");
    if (small) link.append(make("small", "", [node.health == "ok" ? "" : state, node.note].filter(Boolean).join(" · ")));
    if (node == centre) link.setAttribute("aria-current", "page");
    return [node, Object.assign(link, { href: `#${node.id}`, title: [node.name, state, node.note].filter(Boolean).join(" · ") })];
  }));
  const lines = small ? drawBoxes(graph, layers, links) : [];
  if (!small) layers.forEach((layer, index) => {
    const far = depths[index], label = far ? `${far < 0 ? "Upstream" : "Downstream"} ${Math.abs(far)}` : "This table";
    graph.append(make("div", far ? "row" : "row centre", make("span", "label", label), make("div", "chips", ...layer.map(node => links.get(node)))));
  });
  const trace = node => {
    const sides = node ? [reach(node, "inputs"), reach(node, "readers")] : [depth];
    const light = (element, ...ends) => element.classList.toggle("faint", !sides.some(side => ends.every(end => side.has(end))));
    links.forEach((link, each) => light(link, each));
    lines.forEach(line => light(...line));
  };
  links.forEach((link, node) => {
    link.onmouseenter = link.onfocus = () => trace(node);
    link.onmouseleave = link.onblur = () => trace();
  });
}

// Places the links, and returns each line with the nodes that it joins.
function drawBoxes(graph, layers, links) {
  // A slot is a box, or the lane in which a node's lines pass a later column.
  const slot = (node, size) => ({ node, size, y: 0, left: [], right: [] });
  const columns = layers.map(layer => new Map(layer.map(node => [node, slot(node, HEIGHT + SPACE)])));
  const column = node => layers.findIndex(layer => layer.includes(node));
  const routes = [...links.keys()].flatMap(node => node.inputs.filter(input => links.has(input) && column(input) < column(node)).map(input => {
    const passed = columns.slice(column(input), column(node));
    for (const each of passed) if (!each.has(input)) each.set(input, slot(null, SPACE));
    return [...passed.map(each => each.get(input)), columns[column(node)].get(node)];
  }));
  for (const route of routes) route.slice(1).forEach((each, at) => (each.left.push(route[at]), route[at].right.push(each)));
  for (let sweep = 0; sweep < 13; sweep++) {
    for (const each of sweep % 2 ? [...columns].reverse() : columns) stack([...each.values()], sweep % 2 ? "right" : "left");
  }
  const slots = columns.flatMap(each => [...each.values()]), top = Math.min(...slots.map(each => each.y - each.size / 2));
  const canvas = graph.appendChild(make("div", "canvas", ...links.values()));
  let x = 0;
  columns.forEach((each, at) => {
    const width = Math.max(...layers[at].map(node => links.get(node).offsetWidth)) + 1;
    for (const one of each.values()) Object.assign(one, { x, width, y: Math.round(one.y - top) });
    x += width + GAP;
  });
  for (const { node, x, y, width } of slots) {
    if (node) Object.assign(links.get(node).style, { left: `${x}px`, top: `${y - HEIGHT / 2}px`, width: `${width}px` });
  }
  Object.assign(canvas.style, { width: `${x - GAP}px`, height: `${Math.max(...slots.map(each => each.y + each.size / 2))}px` });
  const shape = tag => document.createElementNS("http://www.w3.org/2000/svg", tag), svg = shape("svg");
  canvas.prepend(svg);
  const centre = graph.querySelector("[aria-current]");
  if (centre) graph.scrollLeft = centre.offsetLeft + (centre.offsetWidth - graph.clientWidth) / 2;
  return routes.map(route => {
    const line = svg.appendChild(shape("path")), [from] = route;
    const curves = route.slice(1).map(({ x, y }, at) => `H${x - GAP}C${x - GAP / 2} ${route[at].y} ${x - GAP / 2} ${y} ${x} ${y}`);
    line.setAttribute("d", `M${from.x + from.width} ${from.y}${curves.join("")}`);
    line.setAttribute("class", from.node.health);
    return [line, from.node, route.at(-1).node];
  });
}

// Moves each slot of a column as near to its neighbours on one side as it can be without overlapping.
function stack(slots, side) {
  for (const slot of slots) if (slot[side].length) slot.y = slot[side].reduce((sum, each) => sum + each.y, 0) / slot[side].length;
  const runs = [];  // Slots that touch, and so move together.
  let end = 0;
  for (const slot of slots.sort((a, b) => a.y - b.y)) {
    const run = { shifts: slot.y - (end + slot.size / 2), slots: [slot] };
    slot.y = end + slot.size / 2;
    end += slot.size;
    while (runs.length && runs.at(-1).shifts / runs.at(-1).slots.length > run.shifts / run.slots.length) {
      const earlier = runs.pop();
      run.shifts += earlier.shifts;
      run.slots.push(...earlier.slots);
    }
    runs.push(run);
  }
  for (const run of runs) for (const slot of run.slots) slot.y += run.shifts / run.slots.length;
}
