// Charts, search and the keyboard. The page reads and links without them.
const project = document.title, overview = document.getElementById("overview");
const input = document.querySelector("input"), results = document.getElementById("results");
const counted = (number, noun) => `${number} ${noun}${number == 1 ? "" : "s"}`;

function drawCharts(frame) {
  const [, ...loads] = frame.nextElementSibling.querySelector("table").rows;
  loads.reverse();
  for (const [column, title] of [[5, "Rows in the table"], [3, "Rows written"], [6, "Seconds"]]) {
    const texts = loads.map(load => load.cells[column].textContent.trim());
    const values = texts.map(text => Number(text.replaceAll(",", "")) || 0), most = Math.max(...values);
    const bars = loads.map((load, at) => {
      const bar = make("i", load.className);
      bar.style.height = `${100 * values[at] / (most || 1)}%`;
      return Object.assign(bar, { title: `${load.cells[0].textContent} UTC, ${load.className}: ${texts[at]}` });
    });
    const last = make("b", "", texts.findLast(text => text != "-") ?? "-");
    const range = make("small", "", `${counted(loads.length, "load")}, at most ${most.toLocaleString("en")}`);
    frame.append(make("figure", "", make("figcaption", "", title, last), make("div", "bars", ...bars), range));
  }
}

function showAges(within) {
  for (const time of all("time", within)) {
    const minutes = Math.max(0, Math.floor((Date.now() - Date.parse(time.dateTime)) / 60000));
    const [size, unit] = [[1440, "day"], [60, "hour"]].find(([size]) => minutes >= 2 * size) ?? [1, "minute"];
    time.dataset.age = minutes ? `${counted(Math.floor(minutes / size), unit)} ago` : "just now";
  }
}

// A group of links is one stop for Tab, and the arrow keys move within it.
const stops = group => all("a, summary", group).filter(each => each.checkVisibility());
function rest(group, stop) {
  for (const each of all("a, summary", group)) each.tabIndex = each == stop ? 0 : -1;
}

function move(from, group, [right, down]) {
  const here = from.getBoundingClientRect();
  const distance = each => {
    const there = each.getBoundingClientRect();
    const ahead = right ? (right > 0 ? there.left - here.right : here.left - there.right) : down > 0 ? there.top - here.bottom : here.top - there.bottom;
    const aside = right ? 2 * (there.top - here.top) : (there.left - here.left) / 100;
    return ahead < -2 ? Infinity : ahead + Math.abs(aside);
  };
  const [next] = stops(group).map(each => [each, distance(each)]).reduce((a, b) => (b[1] < a[1] ? b : a), [from, Infinity]);
  next.focus();
}

function show() {
  const target = document.getElementById(location.hash.slice(1)), page = target?.closest("article") ?? overview;
  document.getElementById("lost").hidden = !location.hash || !!target;
  if (!("drawn" in page.dataset)) {
    page.dataset.drawn = "";
    for (const frame of all(".lineage", page)) drawLineage(frame, nodes.get(page.id));
    all(".charts", page).forEach(drawCharts);
    for (const group of all(".group", page)) rest(group, group.querySelector("[aria-current]") ?? stops(group)[0]);
  }
  const heading = page.querySelector("h1");
  document.title = page == overview ? project : `${heading.textContent} · ${project}`;
  for (const each of [page, document.querySelector("header")]) showAges(each);
  heading.focus({ preventScroll: true });
  scrollTo(0, 0);
}

const MOST_RESULTS = 30;
const index = all("[data-words]").map(page => ({
  ...page.dataset, id: page.id, name: page.querySelector("h1").textContent,
  columns: all(".columns td:first-child", page).map(cell => cell.textContent),
}));

// Whether a file's name, with or without its folders, is one that the pattern reads.
function fits(file, pattern) {
  const part = file.includes("/") ? pattern : pattern.split("/").at(-1);
  const source = part.replace(/\*\*\/|\*+|\?|\W/g, each => (each[0] == "*" ? ".*" : each == "?" ? "." : `\\${each}`));
  return /\w/.test(part) && new RegExp(`^${source}$`).test(file);
}

function search() {
  const text = input.value.trim().toLowerCase(), words = text.split(/\s+/);
  const has = (...texts) => words.every(word => texts.some(each => each.toLowerCase().includes(word)));
  const found = index.map(page => {
    const named = page.name.toLowerCase(), column = page.columns.find(each => has(each));
    const rank = [named == text, named.endsWith(`.${text}`), has(named), has(named, page.note, page.words, page.health), page.id.startsWith("file:") && fits(text, named), !!column].indexOf(true);
    return { ...page, rank, note: rank == 5 ? `column ${column}` : page.note };
  }).filter(page => page.rank >= 0).sort((a, b) => a.rank - b.rank || worstFirst(a, b));
  const links = found.slice(0, MOST_RESULTS).map((page, at) => Object.assign(
    make("a", `chip ${page.health}`, make("span", "", page.name), make("small", "", page.note)),
    { href: `#${page.id}`, id: `result-${at}`, role: "option", tabIndex: -1 },
  ));
  const more = found.length ? `${found.length - links.length} more. Type another word to narrow them.` : `Nothing matches “${input.value.trim()}”.`;
  results.replaceChildren(...links, ...(found.length && found.length == links.length ? [] : [make("p", "note", more)]));
  input.ariaExpanded = !(results.hidden = !text);
  choose(0);
}

function choose(step) {
  const links = all("a", results), at = Math.max(0, links.findIndex(link => link.ariaSelected == "true"));
  const chosen = links.at((at + step) % links.length);
  for (const link of links) link.ariaSelected = link == chosen;
  input.setAttribute("aria-activedescendant", chosen?.id ?? "");
  chosen?.scrollIntoView({ block: "nearest" });
  return chosen;
}

function leaveSearch() {
  input.value = "";
  search();
  show();
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
function press({ key, target }) {
  const arrow = ARROWS[key], group = target.closest(".group");
  if (target == input) {
    if (key == "Escape") return leaveSearch;
    if (key == "Enter" && !results.hidden) return () => choose(0)?.click();
    return arrow?.[1] && (() => choose(arrow[1]));
  }
  if (key == "/") return () => input.focus();
  if (key == "Escape") return () => (location.hash = "");
  if (group && (key == "Home" || key == "End")) return () => stops(group).at(key == "End" ? -1 : 0).focus();
  return group && arrow && (() => move(target, group, arrow));
}

addEventListener("keydown", event => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && press(event);
  if (action) event.preventDefault(), action();
});
addEventListener("focusin", ({ target }) => {
  if (target.matches(".group :is(a, summary)")) rest(target.closest(".group"), target);
  input.ariaExpanded = !(results.hidden = !(target.closest(".search") && input.value.trim()));
});
input.addEventListener("input", search);
results.addEventListener("click", ({ target }) => target.closest("a") && setTimeout(leaveSearch));
addEventListener("hashchange", show);
addEventListener("load", show);
setInterval(showAges, 60000, document.querySelector("header"));
