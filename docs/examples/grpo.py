"""GRPO on a tiny language model, with every step done on lists and none on their padding."""

import torch
from torch import nn

import batchtree as bt

PAD, END, TARGET, VOCABULARY = 0, 1, 2, 8
IGNORED = -100
SAMPLES, NEW_TOKENS, TOKEN_BUDGET, STEPS = 8, 6, 96, 40
PROMPTS = [[3, 4, 5], [6], [7, 3], [4, 4, 6, 5]]


class Model(nn.Module):
    """Predicts each next token from the present one and the mean of all so far."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, 16)
        self.head = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, VOCABULARY))

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.embed(tokens) * mask[..., None]
        context = states.cumsum(1) / mask.cumsum(1).clamp(min=1)[..., None]
        return self.head(torch.cat([states, context], -1))


@torch.no_grad()
def generate(model: Model, prompts: bt.Ragged) -> bt.Ragged:
    """A response to each prompt, up to and with its end token."""
    tokens, mask = prompts.dense(PAD, side="left")
    for _ in range(NEW_TOKENS):
        new = torch.multinomial(model(tokens, mask)[:, -1].softmax(-1), 1)
        tokens = torch.cat([tokens, new], 1)
        mask = torch.cat([mask, torch.ones_like(new, dtype=torch.bool)], 1)
    responses = bt.lists.slice(bt.lists.filter(tokens, mask), start=prompts.lengths)
    return bt.lists.slice(responses, stop=bt.lists.find(responses == END) + 1)


def collect(model: Model, questions: bt.Batch) -> bt.Batch:
    """Several responses to each question, with their labels and advantages."""
    batch = questions[torch.arange(len(questions)).repeat_interleave(SAMPLES)]
    response = generate(model, batch.prompt)
    tokens = bt.lists.concat([batch.prompt, response])
    is_prompt = bt.lists.positions(tokens) < batch.prompt.lengths[:, None]
    reward = bt.reduce(response == TARGET, "mean").float()

    groups, index = bt.group(reward, batch.name)
    mean, std = bt.reduce(groups, "mean")[index], bt.reduce(groups, "std")[index]
    return bt.update(
        batch,
        response=response,
        tokens=tokens,
        labels=bt.where(is_prompt, IGNORED, tokens),
        reward=reward,
        advantage=(reward - mean) / (std + 1e-4),
    )


def token_losses(model: Model, batch: bt.Batch) -> bt.Ragged:
    """The policy gradient's loss for each token of each response."""
    inputs, labels = bt.lists.slice(batch.tokens, stop=-1), bt.lists.slice(batch.labels, start=1)
    logits = model(*inputs.dense(PAD))
    nll = nn.functional.cross_entropy(logits.mT, labels.dense(IGNORED)[0], reduction="none")
    return bt.lists.filter(nll, labels != IGNORED) * batch.advantage[:, None]


def backward(model: Model, batch: bt.Batch) -> float:
    """The mean loss over all tokens, and its gradient, from pieces that fit the token budget."""
    total, loss = batch.response.lengths.sum(), 0.0
    for rows in bt.bucket(batch.tokens.lengths, TOKEN_BUDGET):
        piece = bt.repad(batch[rows])
        share = piece.response.lengths.sum() / total
        piece_loss = bt.reduce(token_losses(model, piece), "mean", axis=(0, 1)) * share
        piece_loss.backward()
        loss += piece_loss.item()
    return loss


def make_questions() -> bt.Batch:
    names = [f"question {i}" for i in range(len(PROMPTS))]
    return bt.to_torch(bt.collate_columns({"name": names, "prompt": PROMPTS}))


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model, questions, rewards = Model(), make_questions(), []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(STEPS):
        batch = collect(model, questions)
        optimizer.zero_grad()
        backward(model, batch)
        optimizer.step()
        rewards.append(batch.reward.mean())
    print(f"Mean reward: {rewards[0]:.2f} -> {rewards[-1]:.2f}")


if __name__ == "__main__":
    main()
