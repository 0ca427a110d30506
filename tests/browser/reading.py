"""What would keep a reader from reading some outputs, in any browser and any front end."""

# A function from a list of elements to a list of complaints.
FAULTS = r"""outputs => outputs.flatMap(output => {
    const all = selector => [...output.querySelectorAll(selector)];
    const faults = all("img").filter(image => !image.naturalWidth).map(image => `no ${image.alt}`);
    for (const formula of all("math:not(mjx-container *)")) {
        const isSqueezed = formula.checkVisibility() && formula.getBoundingClientRect().width < 3;
        if (isSqueezed) faults.push(`no room for ${formula.textContent}`);
    }
    const texts = document.createTreeWalker(output, NodeFilter.SHOW_TEXT);
    for (let text; (text = texts.nextNode()); ) {
        const range = document.createRange();
        range.selectNode(text);
        const isLatex = /\\(displaystyle|frac|overline|begin|left|mathrm)/.test(text.data);
        if (isLatex && range.getBoundingClientRect().width) faults.push(`raw ${text.data}`);
    }
    return faults;
})"""
