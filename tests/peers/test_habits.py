"""Everyday PyTorch, run on this package: a line gives PyTorch's result, or says how to write it."""

import numpy as np
import pytest
import torch

import autograd_lab as al
from tests.support import close

LINES = """
torch.tensor([1.0, 2.0], requires_grad=True); torch.tensor([1, 2], dtype=torch.long)
torch.tensor(1.0, device="cpu"); torch.Tensor([1, 2]); torch.from_numpy(np.ones(2))
torch.zeros(2, 3); torch.zeros((2, 3)); torch.ones(3); torch.ones(2, 3, 4); torch.eye(3)
torch.zeros(3, requires_grad=True); torch.zeros(size=(2, 3)); torch.full((2,), 7.0)
torch.arange(5); torch.arange(0, 1, 0.25); torch.linspace(0, 1, 5); torch.empty(2)
torch.zeros_like(x); torch.ones_like(x, dtype=float); torch.full_like(x, 2); torch.manual_seed(0)
torch.randn(2, 3); torch.rand(2); torch.randint(0, 5, (3,)); torch.randperm(4); torch.randn_like(x)
torch.multinomial(x[0] ** 2, 1); torch.cuda.is_available(); torch.device("cpu"); torch.float32
x.size(0); x.size(); x.shape[0]; x.dim(); x.ndim; x.numel(); len(x); x.device; x.dtype.itemsize
x.to("cpu"); x.cpu(); x.float(); x.long(); x.numpy(); x.detach().numpy(); x.data; x.tolist()
x.clone(); x.contiguous(); x.sum().item(); x.requires_grad_(); x.grad_fn; x.type_as(x)
x.view(-1); x.reshape(3, 2); x.flatten(); x.flatten(1); x.flatten(start_dim=1); torch.flatten(x, 1)
x.unsqueeze(0); x[None].squeeze(0); x[None].squeeze(dim=0); torch.unsqueeze(x, 0); x.t(); x.T
x.transpose(0, 1); x.transpose(1, 0); b.transpose(1, 2); b.transpose(-2, -1); b.permute(2, 0, 1)
torch.transpose(b, 0, 1); b.mT; x.expand(4, 2, 3); x.repeat(2, 1); x.repeat_interleave(2)
torch.cat([x, x]); torch.stack([x, x]); torch.stack([x, x], dim=1); x.chunk(2); x.split(1, dim=1)
torch.split(x, 1, dim=1); x.unbind(0); torch.flip(x, [0]); torch.flip(x, dims=[0]); x.flip(0)
torch.roll(x, 1, 1); torch.tril(x); torch.triu(x, diagonal=1); x.tril(); torch.diag(x[0])
x.sum(); x.sum(0); x.sum(dim=1); x.sum(1, keepdim=True); torch.sum(x, dim=0); x.mean(dim=(0, 1))
x.sum(1, True); x.max(); x.max(dim=1); x.max(1).values; x.amax(1); x.argmax(1); x.argmax(dim=1)
x.argmin(); x.var(unbiased=False); x.std(correction=0); x.prod(); x.cumsum(1); x.norm()
torch.norm(x); torch.linalg.norm(x); torch.linalg.norm(x, dim=1); torch.logsumexp(x, 1)
(x > 0).any(); (x > 0).all(1); (x > 0).sum(); (x > 0).float().mean(); x.eq(x); x.nonzero()
torch.topk(x, 2).indices; x.topk(2); torch.sort(x, descending=True); torch.argsort(x); x.argsort()
x + 1; x // 0.5; x % 0.5; x**2; x.pow(2); x.abs(); abs(x); x.exp(); x.sin(); x.square(); x.rsqrt()
x.mul(2); x.add_(1); x.clamp(0, 1); torch.clamp(x, min=0); x.round(); torch.sign(x); x.ceil()
x @ x.T; torch.matmul(x, x.T); x.matmul(x.T); torch.mm(x, x.T); torch.bmm(b, b.mT); x[0].dot(x[1])
torch.dot(x[0], x[1]); torch.outer(x[0], x[1]); torch.einsum("ij,kj->ik", x, x); (x @ x.T).inverse()
torch.where(x > 0, x, 0); x.masked_fill(x > 0, 0); x[x > 0]; x[torch.arange(2), y]
x.gather(1, y[:, None]); x.index_select(1, y); torch.isnan(x); torch.allclose(x, x)
torch.maximum(x, -x); torch.max(x, -x); torch.relu(x); torch.sigmoid(x); x.softmax(1)
torch.softmax(x, dim=1); torch.softmax(x, 1); F.relu(x); F.softmax(x, dim=1); F.cross_entropy(x, y)
F.one_hot(y, 3); F.pad(x, (1, 1)); F.normalize(x); F.mse_loss(x, x); F.dropout(x, 0.0)
w.sum().backward(retain_graph=True); w.sum().backward(create_graph=True); w.retain_grad()
(2 * w).backward(gradient=x); torch.autograd.grad(w.sum(), w); w.data.zero_(); w.zero_()
nn.Parameter(x); nn.ModuleList([]); nn.CrossEntropyLoss(); nn.MSELoss(); nn.BCELoss()
nn.ReLU(inplace=True); nn.LeakyReLU(0.2, inplace=True); nn.Dropout(0.1, inplace=True)
nn.Linear(2, 2, device="cpu"); nn.Linear(2, 2, dtype=float); nn.Softmax(dim=1)(x); nn.Flatten()(b)
nn.Conv2d(1, 1, 3, padding_mode="reflect"); nn.Unflatten(1, (1, 3)); nn.utils.clip_grad_norm_(w, 1)
model.to("cpu"); model.cuda; model.double(); model.apply(print); model.modules(); model.children()
model.register_buffer("mask", x); model.zero_grad(set_to_none=True); model.eval().training
sum(p.numel() for p in model.parameters()); len(model.state_dict()); torch.utils.data
optim.Adam(params=[w]); optim.lr_scheduler; optim.SGD([w], 0.1).param_groups[0]["lr"]
optim.SGD([w], 0.1).zero_grad(set_to_none=True); optim.SGD([w], 0.1).state_dict()
optim.Adagrad([w])
"""


def names(library):
    x = np.array([[0.3, -1.2, 2.1], [1.7, 0.4, -0.8]])
    arrays = {"x": x, "b": np.stack([x, -x]), "y": np.array([2, 0])}
    modules = {"torch": library, "nn": library.nn, "F": library.nn.functional, "np": np}
    others = {"w": library.tensor(x, requires_grad=True), "model": library.nn.Linear(3, 2)}
    tensors = {name: library.tensor(array) for name, array in arrays.items()}
    return modules | others | tensors | {"optim": library.optim}


@pytest.mark.parametrize(
    "line", [each.strip() for each in LINES.strip().replace("\n", ";").split(";")]
)
def test_a_line_gives_pytorchs_result_or_says_how_to_write_it(line):
    try:
        ours = eval(line, names(al))
    except (AttributeError, TypeError, ValueError) as error:
        assert "Here, use" in str(error) or "as PyTorch does" in str(error)
    else:
        theirs = eval(line, names(torch))
        close(ours, theirs.detach() if torch.is_tensor(theirs) else theirs, 1e-6)
