"""A value by MIME type, through the methods that IPython made the custom."""

import binascii

METHODS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_json_": "application/json",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
}


def as_text(mime_type: str, data: object) -> str:
    """Images, and anything else that is binary, are in base64."""
    if isinstance(data, str) and mime_type == "image/svg+xml":
        data = data.encode()
    if isinstance(data, bytes | bytearray):
        return binascii.b2a_base64(data, newline=False).decode()
    if isinstance(data, str):
        return data
    import json

    return json.dumps(data)


def _offered_by(value: object, method: str) -> dict[str, str]:
    try:
        # Asking the type passes over classes, and objects that claim to have every attribute.
        if not hasattr(type(value), method):
            return {}
        is_bundle = method == "_repr_mimebundle_"
        call = getattr(value, method)
        data = call(include=None, exclude=None) if is_bundle else call()
        if isinstance(data, tuple):
            data, _metadata = data
        bundle = data if is_bundle else {METHODS.get(method, "text/plain"): data}
        return {str(key): as_text(key, each) for key, each in bundle.items() if each is not None}
    except Exception:
        # python3 would never have made this call, so its failure is not the script's.
        return {}


def formats_of(value: object) -> dict[str, str]:
    formats = _offered_by(value, "__repr__") or {"text/plain": object.__repr__(value)}
    for method in (*METHODS, "_repr_mimebundle_"):
        formats |= _offered_by(value, method)
    return formats
