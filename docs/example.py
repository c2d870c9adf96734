"""Written for CUDA alone: train a tiny GPT-2 in mixed precision until it knows one sentence, then let it finish it."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

TEXT = "The same script runs on every card."

assert torch.cuda.is_available(), "this script needs a GPU"
torch.manual_seed(0)
config = GPT2Config(vocab_size=128, n_positions=64, n_embd=48, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config).cuda()
tokens = torch.tensor([list(TEXT.encode())], device="cuda")
print(f"weights on {model.device}, tokens on {tokens.device}")

optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
scaler = torch.amp.GradScaler("cuda")
for step in range(61):
    with torch.autocast("cuda", dtype=torch.float16):
        logits = model(tokens[:, :-1]).logits
        loss = torch.nn.functional.cross_entropy(logits[0], tokens[0, 1:])
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    if step % 20 == 0:
        print(f"step {step:2}: loss {loss.item():.3f}, logits in {logits.dtype}")

prompt = tokens[:, :3]
output = model.eval().generate(prompt, attention_mask=torch.ones_like(prompt), max_length=len(TEXT), pad_token_id=0)
torch.cuda.synchronize()
print(f"generated on {output.device}: {bytes(output[0].tolist()).decode()}")
