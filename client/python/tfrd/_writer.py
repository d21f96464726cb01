class Writer: pass
