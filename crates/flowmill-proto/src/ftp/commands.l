/* What an FTP client sends (RFC 959, 5.3; RFC 4217). Each token is a line. */
%x LONG_LINE
%%
\xff[\xf0-\xf9]?                           ; /* Telnet's signals, which come before ABOR. */
\xf2                                       ;
[A-Za-z][A-Za-z0-9]{1,7}([ \r][^\n]*)?\n   return COMMAND;
\x16                                       return TLS;
([^\x16\xf2\xff\n][^\n]*)?\n               return OTHER;

<LONG_LINE>[^\n]*\n                        { BEGIN(INITIAL); return OTHER; }
