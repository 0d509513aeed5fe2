const details = JSON.parse(document.getElementById("details").textContent);
const panel = document.getElementById("chosen");
const tip = document.getElementById("tip");

function choose(id) {
  const [title, facts, code, diagrams] = panel.children;
  title.textContent = details[id].title;
  facts.textContent = details[id].facts;
  code.textContent = details[id].code;
  diagrams.replaceChildren(document.getElementById(`diagrams-${id}`)?.content.cloneNode(true) ?? "");
  for (const mark of document.querySelectorAll(".mark")) {
    mark.classList.toggle("chosen", mark.dataset.id === id);
  }
  panel.hidden = false;
}

function onChoice(event) {
  const id = event.target.dataset?.id;
  if (id && (event.type === "click" || event.key === "Enter")) {
    choose(id);
    panel.firstElementChild.scrollIntoView({ block: "nearest" });
  }
}

document.addEventListener("click", onChoice);
document.addEventListener("keydown", onChoice);
document.addEventListener("pointermove", (event) => {
  const about = event.target.matches(".mark") && details[event.target.dataset.id];
  tip.hidden = !about;
  if (about) {
    tip.textContent = `${about.title}\n${about.facts}`;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - 280))}px`;
    tip.style.top = `${event.clientY + 14}px`;
  }
});

const best = document.querySelector("button[data-id]");
if (best) choose(best.dataset.id);
