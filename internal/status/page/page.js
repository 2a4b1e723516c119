// Fetches the page again and again, and shows the new one in place.
async function refresh() {
  try {
    const response = await fetch(location.href, {signal: AbortSignal.timeout(5000)});
    const next = new DOMParser().parseFromString(await response.text(), "text/html");
    const main = next.querySelector("main");
    const open = [...document.querySelectorAll("details[open]")].map(d => d.dataset.key);
    main.querySelectorAll("details").forEach(d => d.open = open.includes(d.dataset.key));
    // Text that is being copied must stay.
    if (getSelection().isCollapsed) {
      document.querySelector("main").replaceWith(main);
    }
    document.title = next.title;
    document.getElementById("gone").hidden = true;
  } catch {
    document.getElementById("gone").hidden = false;
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
