// Keeps what a page shows in its address, so that Back, reloading and links all work.
//
// A state is an object of strings. "#run-42&page=2" is { target: "run-42", page: "2" }.

function readAddress(hash = location.hash) {
  const pairs = [...new URLSearchParams(hash.slice(1))];
  return Object.fromEntries(pairs.map(([key, value]) => (value ? [key, value] : ["target", key])));
}

// Empty values are left out.
function addressOf({ target, ...rest }) {
  const pairs = new URLSearchParams(Object.entries(rest).filter(([, value]) => value));
  return `#${[target && encodeURIComponent(target), String(pairs)].filter(Boolean).join("&")}`;
}

// Calls show(state, reveal) now and whenever the address changes, and returns go(state, options).
//
// With "reveal" the reader has asked for the state's target, and show() is to scroll there. After
// Back or a reload it is false, since the browser puts the view back where it was.
// With "replace", go() adds no step for Back, which suits typing.
function followAddress(show) {
  // The browser remembers no focus, so each entry of the history has the id of what had it. One
  // without that is new.
  const remember = () => history.replaceState({ focus: document.activeElement.id }, "");

  function arrive() {
    const visited = history.state;
    show(readAddress(), !visited);
    if (visited) byId(visited.focus)?.focus({ preventScroll: true });
    else remember();
  }

  function go(state, { reveal = false, replace = false } = {}) {
    const url = new URL(addressOf(state), location.href);
    remember();
    history[replace || url.hash === location.hash ? "replaceState" : "pushState"](null, "", url);
    show(readAddress(), reveal);
    remember();
  }

  // A link works even if the address is already its own. One to an element leaves the state alone.
  function followLink(event) {
    const hash = event.target.closest("a[href^='#']")?.hash;
    if (hash == null || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const element = byId(hash.slice(1));
    if (!element) return go(readAddress(hash), { reveal: true });
    element.focus({ preventScroll: true });
    element.scrollIntoView();
  }

  addEventListener("popstate", arrive);
  addEventListener("click", followLink);
  arrive();
  return go;
}
