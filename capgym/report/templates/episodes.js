"use strict";
// The list of episodes. Only one page of rows is in the document, and every value is set as text.
const PAGE = 50;
const [TASK, SEED, OUTCOME, CAUSE, PROGRESS, TURNS, TOKENS, SECONDS, DETAIL, VIDEO] = Array(10).keys();
const element = (selector) => document.querySelector(selector);
const { tasks, rows } = JSON.parse(element("#data").textContent);
const form = element("#filter"), dialog = element("dialog"), headers = [...document.querySelectorAll("#episodes th")];
let shown = rows, first = 0, opened = 0, sorting = null;

const address = (row) => `episodes/${encodeURIComponent(tasks[row[TASK]][1])}/${row[SEED]}/episode.html`;

function matches(row, wanted) {
  const text = wanted.text.trim().toLowerCase();
  return (wanted.task === "" || row[TASK] === Number(wanted.task))
    && (!wanted.outcome || row[OUTCOME] === wanted.outcome)
    && (!wanted.cause || row[CAUSE] === wanted.cause)
    && (!wanted.video || row[VIDEO])
    && (/^\d+$/.test(text) ? row[SEED] === text : `${tasks[row[TASK]][0]} ${row[DETAIL]}`.toLowerCase().includes(text));
}

function refilter() {
  const wanted = Object.fromEntries(new FormData(form));
  shown = rows.filter((row) => matches(row, wanted));
  if (sorting) {
    const key = (row) => (sorting.column === SEED ? Number(row[SEED]) : row[sorting.column]);
    shown.sort((one, other) => sorting.sign * ((key(one) > key(other)) - (key(one) < key(other))));
  }
  showPage(0);
}

function showPage(start) {
  first = start;
  element("#episodes tbody").replaceChildren(...shown.slice(first, first + PAGE).map(line));
  const last = Math.min(first + PAGE, shown.length);
  element("#count").textContent = shown.length ? `${first + 1} to ${last} of ${shown.length}` : "No episode fits.";
  element("#earlier").disabled = first === 0;
  element("#later").disabled = last === shown.length;
}

function line(row, offset) {
  const tr = document.createElement("tr"), link = Object.assign(document.createElement("a"), { href: address(row) });
  link.append(row[SEED]);
  const numbers = [row[PROGRESS].toFixed(2), row[TURNS], row[TOKENS].toLocaleString("en"), row[SECONDS].toFixed(1)];
  const cells = [
    [tasks[row[TASK]][0]], [link], [row[OUTCOME], row[OUTCOME]], [row[CAUSE]],
    ...numbers.map((number) => [number, "number"]), [row[DETAIL], "text quiet"], [row[VIDEO] ? "▶" : ""],
  ];
  for (const [content, style = ""] of cells) Object.assign(tr.insertCell(), { className: style }).append(content);
  tr.onclick = (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    openEpisode(first + offset);
  };
  return tr;
}

function openEpisode(index) {
  opened = index;
  element("iframe").src = element("#alone").href = address(shown[index]);
  element("#before").disabled = index === 0;
  element("#after").disabled = index === shown.length - 1;
  if (!dialog.open) dialog.showModal();
}

headers.forEach((header, column) => {
  header.onclick = () => {
    sorting = { column, sign: sorting?.column === column ? -sorting.sign : 1 };
    headers.forEach((each) => (each.ariaSort = each !== header ? null : sorting.sign > 0 ? "ascending" : "descending"));
    refilter();
  };
});
form.oninput = refilter;
form.onsubmit = (event) => event.preventDefault();
element("#earlier").onclick = () => showPage(first - PAGE);
element("#later").onclick = () => showPage(first + PAGE);
element("#before").onclick = () => openEpisode(opened - 1);
element("#after").onclick = () => openEpisode(opened + 1);
element("#close").onclick = () => dialog.close();
dialog.onclose = () => element("iframe").removeAttribute("src");
refilter();
