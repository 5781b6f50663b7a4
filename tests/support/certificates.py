import subprocess


def _openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


def issue(folder, name, authority=None):
    """Writes NAME.crt and NAME.key, for localhost."""
    signed = (
        ["-CA", folder / f"{authority}.crt", "-CAkey", folder / f"{authority}.key"]
        if authority
        else []
    )
    _openssl(
        *f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name}".split(),
        *("-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1", *signed),
        *("-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"),
    )
