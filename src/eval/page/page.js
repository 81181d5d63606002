// The page: a list of clips, and the tracks of one, by name or shuffled.

import { Ballot, shuffled, UNDECIDED, usualEntrants } from "./ballot.js";
import { describe, FIGURES, kilohertz, meansTable } from "./figures.js";
import { Player } from "./player.js";
import { byId, element, report } from "./report.js";

const MODEL = 1;
const SEEK_SECONDS = 1;
/** A shorter drag is a click. */
const LEAST_DRAG_PIXELS = 8;

const search = /** @type {HTMLInputElement} */ (byId("search"));
const order = /** @type {HTMLSelectElement} */ (byId("order"));
const player = new Player(drawPlayer, (address) => {
  byId("trouble").textContent = `Cannot play ${address}. The folder media has to lie beside this page.`;
});

let isBlind = false;
let ballot = new Ballot(usualEntrants());
let clip = 0;
/** @type {number[]} The clips in the list. */
let listed = [];
/** @type {{ source: number, seconds: number, box: HTMLElement, playhead: HTMLElement, stretch: HTMLElement }[]} */
let rows = [];

/** @param {number} share */
function percent(share) {
  return `${100 * share}%`;
}

function drawPlayer() {
  if (rows.length === 0) return;
  const now = player.sound.currentTime;
  const { start, end } = player.stretch ?? { start: 0, end: 0 };
  for (const [index, { seconds, box, playhead, stretch }] of rows.entries()) {
    box.classList.toggle("current", index === player.current);
    playhead.style.left = percent(now / seconds);
    stretch.style.left = percent(start / seconds);
    stretch.style.width = percent((end - start) / seconds);
  }
  byId("time").textContent = `${now.toFixed(1)} / ${rows[player.current].seconds.toFixed(1)} s`;
  const action = player.isPlaying ? "Pause" : "Play";
  if (byId("play").textContent !== action) byId("play").textContent = action;
  byId("loop").ariaPressed = String(player.isLooping);
}

function animate() {
  if (player.isPlaying) {
    player.keepInStretch();
    drawPlayer();
  }
  requestAnimationFrame(animate);
}

/**
 * A click plays that row from there, and a drag repeats a stretch.
 * @param {HTMLElement} timeline
 * @param {number} row
 */
function followPointer(timeline, row) {
  const secondsAt = (/** @type {PointerEvent} */ event) => {
    const { left, width } = timeline.getBoundingClientRect();
    return rows[row].seconds * Math.min(Math.max((event.clientX - left) / width, 0), 1);
  };
  timeline.onpointerdown = (down) => {
    if (down.button !== 0) return;
    timeline.setPointerCapture(down.pointerId);
    /** @type {Player["stretch"]} */
    let dragged = null;
    timeline.onpointermove = (move) => {
      if (Math.abs(move.clientX - down.clientX) < LEAST_DRAG_PIXELS) return;
      const ends = [secondsAt(down), secondsAt(move)];
      dragged = { start: Math.min(...ends), end: Math.max(...ends) };
      player.loop(true, dragged);
    };
    timeline.onpointerup = () => {
      if (!dragged && player.stretch) player.loop(false);
      player.switchTo(row, dragged?.start ?? secondsAt(down));
    };
    timeline.onlostpointercapture = () => Object.assign(timeline, { onpointermove: null, onpointerup: null });
  };
}

/**
 * In the blind test a row holds nothing of its source but the sound.
 * @param {number} source
 * @param {number} row
 */
function makeRow(source, row) {
  const { tracks } = report.clips[clip];
  const { audio, picture, seconds, figures } = tracks[source];
  const name = isBlind ? `Sound ${row + 1}` : report.sources[source].name;
  const label = isBlind ? [name] : [element("kbd", {}, String(row + 1)), " ", element("bdi", {}, name)];
  const head = element("div", { className: "row" });
  head.append(element("button", { className: "pick", onclick: () => player.switchTo(row) }, ...label));
  const timeline = element("div", { className: "timeline" });
  if (isBlind) {
    head.append(element("button", { className: "choose", onclick: () => choose(source) }, `Choose ${row + 1}`));
  } else {
    head.append(element("span", { className: "faint" }, figures ? describe(figures) : ""));
    head.append(element("a", { href: audio, target: "_blank", className: "faint" }, "WAV"));
    timeline.style.width = percent(seconds / Math.max(...tracks.map((track) => track.seconds)));
    timeline.append(element("img", { src: picture, alt: `Spectrogram of ${name}` }));
    for (const { hz, height } of report.ticks) {
      const tick = timeline.appendChild(element("span", { className: "tick" }, `${kilohertz(hz)}k`));
      tick.style.bottom = percent(height);
    }
  }
  const stretch = timeline.appendChild(element("div", { className: "stretch" }));
  const playhead = timeline.appendChild(element("div", { className: "playhead" }));
  followPointer(timeline, row);
  const box = element("section", { className: "track" }, head, timeline, player.sounds[row]);
  return { source, seconds, box, playhead, stretch };
}

/** @param {number | undefined} index No clip, if the list is empty. */
function showClip(index) {
  const wasPlaying = player.isPlaying;
  const row = isBlind ? 0 : player.current;
  clip = index ?? clip;
  const all = isBlind ? shuffled(ballot.entrants) : [...report.sources.keys()];
  const sources = index === undefined ? [] : all;
  player.load(sources.map((source) => report.clips[clip].tracks[source].audio));
  rows = sources.map(makeRow);
  byId("clip").hidden = rows.length === 0;
  byId("tracks").replaceChildren(...rows.map(({ box }) => box));
  byId("name").textContent = report.clips[clip].name;
  byId("trouble").textContent = "";
  player.current = row < rows.length ? row : 0;
  if (wasPlaying && rows.length > 0) player.play();
  drawPlayer();

  const list = byId("clips");
  const place = listed.indexOf(clip);
  const buttons = list.querySelectorAll("button");
  for (const [own, button] of buttons.entries()) button.ariaPressed = String(own === place);
  // Unlike scrollIntoView, this leaves the page where it is.
  const top = buttons[place]?.offsetTop ?? 0;
  list.scrollTop = Math.min(Math.max(list.scrollTop, top + 60 - list.clientHeight), top);
  byId("previous").toggleAttribute("disabled", place <= 0);
  byId("next").toggleAttribute("disabled", place === listed.length - 1);
}

/** @param {number} step */
function move(step) {
  const next = listed[listed.indexOf(clip) + step];
  if (next !== undefined) showClip(next);
}

function drawList() {
  const plain = (/** @type {string} */ text) => text.normalize().toLowerCase();
  const figure = isBlind ? undefined : FIGURES.find(({ key }) => key === order.value);
  const figureOf = (/** @type {number} */ own) => figure && report.clips[own].tracks[MODEL].figures?.[figure.key];
  const badness = (/** @type {number} */ own) => {
    const value = figureOf(own);
    return figure && typeof value === "number" ? figure.sign * value : -Number.MAX_VALUE;
  };
  const clips = isBlind ? ballot.clips : [...report.clips.keys()];
  listed = clips.filter((own) => plain(report.clips[own].name).includes(plain(search.value)));
  listed.sort((a, b) => badness(b) - badness(a));
  const item = (/** @type {number} */ own) => {
    const value = figureOf(own);
    const judged = isBlind && ballot.choices.has(own) ? "✓" : "";
    const note = figure && typeof value === "number" ? figure.write(value) : judged;
    const name = element("bdi", {}, report.clips[own].name);
    return element("li", {}, element("button", { onclick: () => showClip(own) }, name, element("span", {}, note)));
  };
  byId("clips").replaceChildren(...listed.map(item));
}

/** @param {boolean} isRevealed Counts that grew with each choice would tell which sound was which. */
function drawBallot(isRevealed) {
  const unfit = report.clips.length - ballot.clips.length;
  const left = unfit > 0 ? ` ${unfit} left out, where timing would tell the sounds apart.` : "";
  const progress = `${ballot.choices.size} of ${ballot.clips.length} clips judged.${left}`;
  byId("progress").textContent = ballot.entrants.length < 2 ? "Tick at least two." : progress;
  byId("results").hidden = !isRevealed;
  byId("reveal").hidden = isRevealed || ballot.choices.size === 0;
  const counts = isRevealed ? [...ballot.ranking(), { name: "No preference", count: ballot.count(UNDECIDED) }] : [];
  const lines = counts.map(({ name, count }) => {
    const bar = element("td", {}, element("meter", { max: ballot.choices.size, value: count }));
    return element("tr", {}, element("th", { scope: "row" }, name), element("td", {}, String(count)), bar);
  });
  byId("tally").replaceChildren(element("tbody", {}, ...lines));
  byId("verdict").textContent = isRevealed ? ballot.verdict() : "";
}

/** Draws everything anew, at the same clip if that is still listed and, in the blind test, not yet judged. */
function refresh() {
  document.body.classList.toggle("blind", isBlind);
  byId("open-mode").ariaPressed = String(!isBlind);
  byId("blind-mode").ariaPressed = String(isBlind);
  drawBallot(ballot.choices.size > 0 && ballot.choices.size === ballot.clips.length);
  drawList();
  const place = Math.max(listed.indexOf(clip), 0);
  const onward = [...listed.slice(place), ...listed.slice(0, place)];
  showClip(onward.find((own) => !isBlind || !ballot.choices.has(own)) ?? onward[0]);
}

/** @param {number} source */
function choose(source) {
  if (!isBlind) return;
  ballot.choose(clip, source);
  if (ballot.choices.size === ballot.clips.length) player.sound.pause();
  refresh();
}

function saveChoices() {
  const href = `data:application/json,${encodeURIComponent(JSON.stringify(ballot, null, 2))}`;
  element("a", { href, download: "choices.json" }).click();
}

/** @param {boolean} blind */
function setMode(blind) {
  // A sound that went on playing would be known.
  player.sound?.pause();
  isBlind = blind;
  refresh();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  " ": () => player.toggle(),
  arrowleft: () => player.seek(player.sound.currentTime - SEEK_SECONDS),
  arrowright: () => player.seek(player.sound.currentTime + SEEK_SECONDS),
  j: () => move(1),
  k: () => move(-1),
  l: () => player.loop(!player.isLooping),
  c: () => choose(rows[player.current].source),
  0: () => choose(UNDECIDED),
};

document.onkeydown = (event) => {
  // By place, digits also work on keyboards that have them under Shift.
  const key = event.code.match(/^Digit(\d)$/)?.[1] ?? event.key.toLowerCase();
  const action = /^[1-9]$/.test(key) ? () => player.switchTo(Number(key) - 1) : KEYS[key];
  const isTyping = event.target === search;
  const presses = key === " " && event.target !== document.body;
  if (!action || isTyping || presses || event.ctrlKey || event.metaKey || event.altKey || rows.length === 0) return;
  event.preventDefault();
  // A key that is held must not judge clip after clip.
  if (!event.repeat || key.startsWith("arrow") || "jk".includes(key)) action();
};

// Space presses what the keyboard has reached. After a click it should play.
document.onclick = (event) => {
  const focused = document.activeElement;
  if (event.detail > 0 && focused instanceof HTMLElement && focused !== search && focused !== order) focused.blur();
};

const entrantBoxes = report.sources.map(({ name }, source) => {
  const box = element("input", { type: "checkbox", checked: ballot.entrants.includes(source) });
  byId("entrants").append(element("label", {}, box, " ", element("bdi", {}, name)));
  return box;
});
byId("entrants").onchange = () => {
  ballot = new Ballot([...entrantBoxes.keys()].filter((source) => entrantBoxes[source].checked));
  refresh();
};
byId("open-mode").onclick = () => setMode(false);
byId("blind-mode").onclick = () => setMode(true);
byId("play").onclick = KEYS[" "];
byId("loop").onclick = KEYS.l;
byId("previous").onclick = KEYS.k;
byId("next").onclick = KEYS.j;
byId("undecided").onclick = KEYS[0];
byId("reveal").onclick = () => drawBallot(true);
byId("save").onclick = saveChoices;
byId("forget").onclick = () => {
  if (!confirm("Forget these choices?")) return;
  ballot.forget();
  refresh();
};
search.oninput = refresh;
order.append(new Option("In order", ""), ...FIGURES.map(({ key, label }) => new Option(`Worst first: ${label}`, key)));
order.onchange = () => {
  order.blur();
  drawList();
  showClip(listed[0]);
};

const clipCount = `${report.clips.length} ${report.clips.length === 1 ? "clip" : "clips"}`;
byId("about").textContent = `${clipCount} · ${report.recipe} mels · ${report.rate} Hz`;
byId("means").append(...meansTable());
refresh();
animate();
