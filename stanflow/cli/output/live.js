// While `stanflow run --watch` runs, it rewrites a small script beside this page. A page at a
// file: address cannot fetch, but it can load a script, so that is how it hears of a new version.
(() => {
  const EVERY_MS = 250;
  const PATIENCE = 24; // looks that find no new beat, before the watch counts as ended
  const mine = document.currentScript.dataset.live;
  const name = decodeURIComponent(location.pathname.split("/").pop());
  const banner = document.createElement("pre");
  banner.id = "watch";
  banner.setAttribute("role", "status");
  const style = document.createElement("style");
  style.textContent = `
    #watch { position: fixed; z-index: 9; right: 0; bottom: 0; box-sizing: border-box; margin: 0;
      max-width: 100%; max-height: 45vh; overflow: auto; padding: 0.6em 1em; border: 0;
      border-radius: 0; white-space: pre-wrap; background: #1f2933; color: #fff; }
    #watch.mistake { left: 0; background: #7a1c14; }
    #watch:empty { display: none; }
    @media print { #watch { display: none; } }`;
  document.body.append(style, banner);

  const folds = () => {
    const counts = new Map();
    return [...document.querySelectorAll("details")].map((fold) => {
      const title = fold.id || fold.querySelector("summary")?.textContent;
      counts.set(title, (counts.get(title) ?? 0) + 1);
      return [`${title} ${counts.get(title)}`, fold];
    });
  };

  const left = history.state?.watch;
  if (left) {
    history.replaceState(null, "");
    for (const [key, fold] of folds()) fold.open ||= left.open.includes(key);
    scrollTo({ left: left.x, top: left.y, behavior: "instant" });
    addEventListener("load", () => { history.scrollRestoration = "auto"; });
  }

  const reload = (live) => {
    const open = folds().filter(([, fold]) => fold.open).map(([key]) => key);
    if (live) {
      history.replaceState({ watch: { open, x: scrollX, y: scrollY } }, "");
      history.scrollRestoration = "manual";
    }
    location.reload();
  };

  const say = (text, mistake = false) => {
    if (banner.textContent !== text) banner.textContent = text;
    banner.className = mistake ? "mistake" : "";
  };

  let beat, alive = Boolean(left), silences = 0;
  const hear = (news) => {
    // Only a second beat shows that a watch is running: a killed one leaves its last behind.
    const fresh = news !== undefined && beat !== undefined && news.beat !== beat;
    beat = news?.beat ?? beat;
    silences = fresh ? 0 : silences + 1;
    if (fresh && name in news.pages && news.pages[name] !== mine) return reload(news.pages[name]);
    const unheard = news === undefined ? !alive : !(name in news.pages);
    // An old beat gets one more look, since the watch may run on a machine with another clock.
    const old = !alive && !fresh && Date.now() - 1000 * beat > PATIENCE * EVERY_MS;
    if (unheard || news?.ended || silences > (old ? 1 : PATIENCE)) {
      return say(alive ? "The watch has ended." : "");
    }
    if (fresh) {
      alive = true;
      if (news.mistake) say(`This page shows the last good run.\n\n${news.mistake}`, true);
      else say(news.running ? "Running…" : "");
    }
    setTimeout(look, old ? 4 * EVERY_MS : EVERY_MS);
  };

  const look = () => {
    const script = document.createElement("script");
    script.src = `.stanflow/live.js?${Date.now()}`;
    script.onload = script.onerror = () => {
      const news = window.stanflowNews;
      window.stanflowNews = undefined;
      script.remove();
      hear(news);
    };
    document.head.append(script);
  };
  look();
})();
