"""`python -m tests.settings_page` writes the tables of docs/settings.md from the settings and the configs."""

from pathlib import Path

from monai_fmri.experiments.settings import MEANINGS, TOPICS, shown
from monai_fmri.files import read_json, resource

PAGE = Path(__file__).parents[1] / "docs/settings.md"


def default_of(name, configs):
    """From the first of a bundle's configs that has the setting."""
    band, axcpt = (next((shown(one[name]) for one in configs[bundle] if name in one), None) for bundle in configs)
    if band is None or axcpt in (None, band):
        return axcpt if band is None else band
    return "; ".join(filter(None, [band, f"`axcpt`: {axcpt}"]))


def made():
    names = ("train", "evaluate", "inference", "paper")
    configs = {
        one: [read_json(resource("bundles") / one / f"{name}.json") for name in names] for one in ("band", "axcpt")
    }
    text = PAGE.read_text().partition("\n## ")[0]
    for topic, settings in TOPICS.items():
        text += f"\n## {topic}\n\n| Setting | Default | Meaning |\n|---|---|---|\n"
        text += "".join(f"| `{name}` | {default_of(name, configs)} | {MEANINGS[name]} |\n" for name in settings)
    return text


if __name__ == "__main__":
    PAGE.write_text(made())
