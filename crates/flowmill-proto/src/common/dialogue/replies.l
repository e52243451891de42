/* The replies of SMTP and FTP servers (RFC 5321, 4.2; RFC 959, 4.2). Each token is a line. */
CODE   [1-6][0-9][0-9]
%%
^{CODE}([ \r][^\n]*)?\n    return REPLY;
^{CODE}-[^\n]*\n           return CONTINUED;
^\x16                      return TLS;
^([^\x16\n][^\n]*)?\n      return TEXT;
([^\x16\n][^\n]*)?\n       ; /* The rest of a line that is too long. */
