"""Embed entity names with a pretrained multilingual text model."""

from mmea import Features, Featurizer, GraphPair
from mmea_features import models
from mmea_features.cache import EmbedFunction, Vector, compute_digest, embed_with_cache

MAX_TOKEN_COUNT = 64


class TextModel(Featurizer):
    """A multilingual sentence model's embedding of an entity's name.

    Args:
        model: A model name on Hugging Face, or a directory. Its token vectors are averaged.
        device: `auto` for the best available, `cpu`, `cuda` or `cuda:N`.
    """

    model: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    device: str = "auto"

    def inputs(self) -> set[str]:
        """Declare that the featurizer reads names."""
        return {"names"}

    def __call__(self, pair: GraphPair) -> Features | None:
        """Return the name embedding of each entity of `pair`, or None if a graph has no names."""
        if pair.left.names is None or pair.right.names is None:
            return None
        name_by_row = {row: name for row, name in enumerate([*pair.left.names, *pair.right.names]) if name}
        # Sorted by length, so that a batch needs little padding.
        sorted_names = sorted(name_by_row.values(), key=lambda name: (len(name), name))
        name_by_digest = {compute_digest(name.encode()): name for name in sorted_names}
        cache_key = ("text", 1, models.get_model_fingerprint(self.model))
        vectors = embed_with_cache(name_by_digest, cache_key, self._load_embedder, "names")
        digests_by_row = {row: [compute_digest(name.encode())] for row, name in name_by_row.items()}
        return models.average_vectors(digests_by_row, vectors, len(pair))

    def _load_embedder(self) -> EmbedFunction[str]:
        tokenizer, model = models.load_pretrained_model(self.model, "AutoTokenizer", self.device, "names")

        def embed_names(names: list[str]) -> list[Vector | None]:
            batch = tokenizer(names, padding=True, truncation=True, max_length=MAX_TOKEN_COUNT, return_tensors="pt")
            batch = batch.to(model.device)
            mask = batch["attention_mask"][..., None]
            return list(((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)).cpu().numpy())

        return embed_names
