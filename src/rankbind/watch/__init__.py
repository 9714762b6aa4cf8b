"""Record once, judge purely: hook, collect, evidence, judge, record. The protocol ties hosts in."""
