"""The functions of Sprig 3.3.0 that give the same result every time, and why the others are refused."""

from reconciler.compat.gotemplate.sprig import (
    casing,
    constraints,
    durations,
    encoding,
    lists,
    logic,
    maps,
    numbers,
    paths,
    regexes,
    strings,
    urls,
    versions,
)
from reconciler.compat.gotemplate.values import Function

_GROUPS = (
    casing,
    constraints,
    durations,
    encoding,
    lists,
    logic,
    maps,
    numbers,
    paths,
    regexes,
    strings,
    urls,
    versions,
)

# In Go these panic where their must* forms return an error, and a template cannot tell the two apart.
_SAME_AS_MUST = """
    append chunk compact deepCopy first has initial last merge mergeOverwrite prepend push regexFind regexFindAll
    regexReplaceAll regexReplaceAllLiteral regexSplit rest reverse slice toRawJson uniq without
"""

SPRIG: dict[str, Function] = {name: function for group in _GROUPS for name, function in group.FUNCTIONS.items()}
SPRIG |= {f"must{name[0].upper()}{name[1:]}": SPRIG[name] for name in _SAME_AS_MUST.split()}

_REASONS = {
    "its result is random, so every reconcile would change the object": """
        bcrypt encryptAES genCA genCAWithKey genPrivateKey genSelfSignedCert genSelfSignedCertWithKey genSignedCert
        genSignedCertWithKey htpasswd randAlpha randAlphaNum randAscii randBytes randInt randNumeric shuffle uuidv4
    """,
    "it reads the clock or the local time zone": """
        ago date dateInZone date_in_zone htmlDate htmlDateInZone mustToDate now toDate
    """,
    "it takes a time, which only refused functions make": """
        dateModify date_modify mustDateModify must_date_modify unixEpoch
    """,
    "it reads the environment or the network": "env expandenv getHostByName",
    "functions that handle keys and passwords are not implemented": "buildCustomCert decryptAES derivePassword",
    "it belongs to Helm, and Cluster API does not have it": "fromYaml include lookup required toYaml tpl",
}
REFUSED = {name: reason for reason, names in _REASONS.items() for name in names.split()}
