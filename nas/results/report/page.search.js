const details = JSON.parse(document.getElementById("details").textContent);
const panel = document.getElementById("chosen");
const tip = document.getElementById("tip");
const [list, title, facts, code, command, diagrams] = panel.children;

function choose(id) {
  list.value = id;
  title.textContent = details[id].title;
  facts.textContent = details[id].facts;
  for (const [box, text] of [[code, details[id].code], [command, details[id].command]]) {
    box.firstElementChild.textContent = text;
    box.hidden = !text;
  }
  diagrams.replaceChildren(document.getElementById(`diagrams-${id}`)?.content.cloneNode(true) ?? "");
  for (const mark of document.querySelectorAll(".mark")) {
    mark.classList.toggle("chosen", mark.dataset.id === id);
  }
  panel.hidden = false;
}

list.addEventListener("change", () => choose(list.value));
document.addEventListener("click", (event) => {
  if (event.target.dataset?.id) {
    choose(event.target.dataset.id);
    tip.hidden = true;
    panel.focus({ preventScroll: true });
    panel.scrollIntoView({ block: "start" });
  }
});
document.addEventListener("pointermove", (event) => {
  const about = event.target.matches(".mark") && details[event.target.dataset.id];
  tip.hidden = !about;
  if (about) {
    tip.textContent = `${about.title}\n${about.facts}`;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - 280))}px`;
    tip.style.top = `${event.clientY + 14}px`;
  }
});

if (list.value) choose(list.value);
