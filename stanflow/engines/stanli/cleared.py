def require_cleared(code, data):
    pass
