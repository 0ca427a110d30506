"""Small things to show, and ways to read what was shown."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np

import autograd_lab as al
from autograd_lab import nn, optim

AWKWARD = "<b>&amp;\"'$x$\\N\\(\nθ%{"
X, Y = np.linspace(-1, 1, 32).reshape(4, 8), np.array([0, 1, 2, 0])


def classifier(*layers, optimize=True):
    model = nn.Sequential(*(layers or (nn.Linear(8, 5), nn.ReLU(), nn.Linear(5, 3))))
    x, y = al.input("x", (None, 8)), al.target("y", (None,), dtype=int)
    probabilities = al.softmax(model(x))
    graph = al.Graph(probabilities, loss=al.cross_entropy(probabilities, y))
    return model, graph, graph.compile(optim.Adam(model.parameters()), optimize)


def textbook():
    """ln a + ab - sin b at (2, 5), where both inputs fork."""
    a, b = al.parameter(2.0, "a"), al.parameter(5.0, "b")
    return (al.log(a) + a * b - al.sin(b)).named("f")


def branching(value=1.5):
    a = al.parameter(value, "a")
    return al.cond((al.sum(a) > 0).named("positive"), al.square, al.exp, a).sum()


def horner(name="w"):
    """A loop whose carry goes 1, 1.5, 2.75, 4.375."""
    w, v = al.parameter(0.5, name), al.tensor([1.0, 2.0, 3.0], name="v")
    return al.scan(lambda carry, x: (carry * w + x, None), 1.0, v)[0].named("y")


def checkpointed():
    a = al.parameter(0.5, "a")
    return al.checkpoint(lambda x: al.tanh(x * x))(a).named("y")


def everything(name="h"):
    """One of each kind of thing that shows itself, with `name` wherever a user can put one."""
    model = nn.Module()
    model.layers = {name: nn.Linear(8, 3)}
    model.forward = lambda x: model.layers[name](x)
    x, y = al.input(name, (None, 8)), al.target("y", (None,), dtype=int)
    cube = al.custom_op(lambda x: x**3, lambda grad, output, x: grad * 3 * x**2, name)
    logits = cube(model(x)).named(name + "2")
    graph = al.Graph({name: logits}, al.softmax_cross_entropy(logits, y), name=name)
    program = graph.compile(optim.Adam(model.parameters()))
    schedule, a = program.schedule(), al.parameter(-1.0, name)
    root = al.cond((a < 0).named(name + "3"), al.sqrt, cube, a)
    return {
        "placeholder": x,
        "small tensor": a * al.tensor([[1, 2], [3, 4]]),
        "large tensor": al.parameter(np.arange(600.0).reshape(20, 30), name),
        "op": al.softmax.op(axis=0),
        "function": al.relu,
        "custom op": cube,
        "module": model,
        "optimizer": program.optimizer,
        "graph": graph,
        "circuit": al.Graph(root),
        "view": graph.view(graph.nodes_of_type("linear")),
        "program": program,
        "schedule": schedule,
        "source": schedule.source,
        "memory plan": schedule.memory_plan,
        "passes": schedule.passes,
        "trace": program.trace(X, Y),
        "optimized trace": program.trace(X, Y, optimized=True),
        "scalar trace": al.trace(root),
        "loop's tensor": horner(name),
        "loop's graph": al.Graph(horner(name)),
        "loop's trace": al.trace(horner(name)),
        "loop's schedule": al.trace(horner(name)).schedule,
        "body": al.trace(horner(name)).schedule.body(1),
        "iteration": al.trace(horner(name)).iteration(1, 2),
        "finding": al.trace(root).first_nonfinite(),
        "images": al.datasets.digits(),
        "table": al.datasets.penguins(),
        "points": al.datasets.moons(),
        "tokens": al.datasets.names(),
    }


class Page(HTMLParser):
    """The tags of some HTML, its text, and its pictures' SVG.

    In `text` a formula stands as its LaTeX. `formulas` has the symbols that its MathML shows.
    """

    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces, self.svgs, self.formulas = [], [], [], []
        self.in_mathml = False
        self.feed(html)
        self.text = "".join(self.pieces)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "math":
            self.formulas.append("")
        self.in_mathml = tag == "math" or (self.in_mathml and tag != "annotation-xml")
        kind, _, data = dict(attributes).get("src", "").partition(";base64,")
        if kind == "data:image/svg+xml":
            self.svgs.append(base64.b64decode(data).decode())

    def handle_data(self, data):
        if self.in_mathml:
            self.formulas[-1] += data
        else:
            self.pieces.append(data)


def page(thing):
    return Page(thing._repr_mimebundle_()["text/html"])


def words(svg, id=None):
    """The pieces of text in a drawing, or in one part of it."""
    root = ElementTree.fromstring(svg)
    root = root if id is None else root.find(f".//*[@id='{id}']")
    pieces = (text.text.replace("\xa0", " ").strip() for text in root.findall(".//{*}text"))
    return [piece for piece in pieces if piece]


def plain(latex):
    r"""LaTeX without its sizing, and with ~x for \overline{x}."""
    latex = re.sub(r"\\(left|right)(?![a-z])", "", latex)
    return re.sub(r"\\overline\{(\w(_\{\d+\})?)\}", r"~\1", latex)
