/* What an SMTP client sends (RFC 5321, 4.1; RFC 3030; RFC 3207). Each token is a line. */
/* The anchors keep the rest of a line that is too long from passing for a line of its own. */
%option caseless
%x MESSAGE
REST   [^\n]*\n
END    [ \t]*\r?\n
%%
^(HELO|EHLO|LHLO)[ \t]{REST}     return HELO;
^MAIL[ \t]+FROM[ \t]*:{REST}     return MAIL;
^RCPT[ \t]+TO[ \t]*:{REST}       return RCPT;
^DATA{END}                       { BEGIN(MESSAGE); return DATA; }
^BDAT[ \t]+[0-9]{REST}           return BDAT;
^(RSET|QUIT){END}                return END;
^\x16                            return TLS;
([^\x16\n][^\n]*)?\n             ;

<MESSAGE>^"."\r?\n               { BEGIN(INITIAL); return DOT; }
<MESSAGE>{REST}                  return TEXT;
