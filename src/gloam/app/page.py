"""The page: Gradio's controls, beside the stage on which a file and its results appear."""

from collections.abc import Mapping
from typing import Any

import gradio

from gloam.app.settings import LEVEL, LINES, NO_LINE, PERCENT, THRESHOLD, Scale, Settings
from gloam.app.shelf import Shelf
from gloam.app.upload import MOST_BYTES, Upload
from gloam.app.view import ASSETS, templates

# Fonts that need no fetching.
THEME = gradio.themes.Base(
    primary_hue="amber",
    secondary_hue="amber",
    neutral_hue="slate",
    radius_size="lg",
    font=["system-ui", "sans-serif"],
    font_mono=["ui-monospace", "monospace"],
).set(
    checkbox_border_radius="4px",
    checkbox_border_color_dark="*neutral_500",
    checkbox_label_padding="6px 8px",
    checkbox_label_gap="6px",
)
_QUIET: dict[str, Any] = {
    "show_progress": "hidden",
    "trigger_mode": "always_last",
    "api_visibility": "undocumented",
    "concurrency_limit": None,
    "preprocess": False,  # Gradio would answer a half-typed number with an error
}


def page(shelf: Shelf, uploads: Mapping[str, Upload]) -> gradio.Blocks:
    def chosen(*names: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name in names if name in shelf.names))

    def ask(values: dict[Any, Any]) -> None:
        if upload := uploads.get(values[stage]):
            settings = Settings(
                models=chosen(values[model], values[rival]) or (shelf.names[0],),
                score=THRESHOLD.clamped(values[score]),
                classes=tuple(values[classes] or ()),
                masks=values[masks],
                brighten=values[brighten],
                darkness=round(LEVEL.clamped(values[darkness])),
                haze=round(LEVEL.clamped(values[haze])),
                line=values[line],
                line_percent=PERCENT.clamped(values[line_percent]),
            )
            upload.ask(settings)

    def offer_classes(first: str, second: str, kept: list[str] | None) -> Any:
        """Those already chosen stay on offer, or Gradio would hide them while they still filter."""
        return gradio.update(choices=shelf.classes_of(chosen(first, second), kept or ()))

    with gradio.Blocks(title="gloam", analytics_enabled=False, fill_width=True) as blocks:
        gradio.HTML((ASSETS / "header.html").read_text("utf-8"), js_on_load=None, apply_default_css=False)
        with gradio.Row(elem_id="layout"):
            with gradio.Column(elem_id="main"):
                stage = gradio.HTML(
                    html_template=templates.get_template("stage.html").render(most_bytes=MOST_BYTES),
                    js_on_load=(ASSETS / "stage.js").read_text("utf-8"),
                    apply_default_css=False,
                )
            with gradio.Column(elem_id="controls"):
                with gradio.Group():
                    score = _slider(THRESHOLD, "Score threshold")
                    classes = gradio.Dropdown(
                        shelf.classes_of(shelf.names[:1]),
                        value=shelf.first_classes,
                        multiselect=True,
                        label="Only these classes",
                    )
                with gradio.Group(elem_id="counting"):
                    line = gradio.Radio(LINES, value=NO_LINE, label="Counting line")
                    line_percent = _slider(PERCENT, "Line position (%)")
                with gradio.Group():
                    model = gradio.Dropdown(shelf.names, label="Model", filterable=False)
                    rivals = [("No other", ""), *shelf.names]
                    rival = gradio.Dropdown(rivals, value="", label="Compare with", filterable=False)
                with gradio.Group(), gradio.Row():
                    masks = gradio.Checkbox(label="Masks", min_width=100)
                    brighten = gradio.Checkbox(True, label="Brighten view", min_width=150)
                with gradio.Group():
                    darkness, haze = _slider(LEVEL, "Add darkness"), _slider(LEVEL, "Add haze")
        controls = [score, classes, line, line_percent, model, rival, masks, brighten, darkness, haze]
        inputs = [stage, *controls]
        gradio.on(
            [stage.upload, *(control.change for control in controls)],
            lambda *values: ask(dict(zip(inputs, values, strict=True))),
            inputs,
            js="(_, ...values) => [window.gloam.key(), ...values]",
            **_QUIET,
        ).then(None, js="() => window.gloam.poll()")
        gradio.on([model.change, rival.change], offer_classes, [model, rival, classes], classes, **_QUIET)
    return blocks


def _slider(scale: Scale, label: str) -> gradio.Slider:
    return gradio.Slider(scale.least, scale.most, scale.default, step=scale.step, label=label, buttons=[])
