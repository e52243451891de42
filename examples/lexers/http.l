/* HTTP/1.x. The parser steers what depends on numbers: where a body or a chunk ends. */
%option caseless
%x TARGET HEADERS CONTENT CHUNK TRAILERS
TOKEN    [!#$%&'*+.^_`|~0-9a-z-]+
VERSION  "HTTP/1."[01]
SPACE    [ \t]*
EOL      \r?\n
LINE     [^\n]*\n
%%
{TOKEN}" "                        { BEGIN(TARGET); return METHOD; }
{VERSION}" "[0-9]{3}{LINE}        { BEGIN(HEADERS); return STATUS; }
<TARGET>[^ \r\n]+                 return URL;
<TARGET>" "{VERSION}{EOL}         BEGIN(HEADERS);

<HEADERS>{
    "host:"{SPACE}                { BEGIN(CONTENT); return HOST; }
    "content-length:"{SPACE}      { BEGIN(CONTENT); return LENGTH; }
    "transfer-encoding:"{SPACE}   { BEGIN(CONTENT); return CODING; }
    {TOKEN}":"{SPACE}             { BEGIN(CONTENT); return OTHER; }
    [ \t]{LINE}                   ;
    {EOL}                         { BEGIN(INITIAL); return BODY; }
}
<CONTENT>{LINE}                   { BEGIN(HEADERS); return VALUE; }

<CHUNK>0+([; \t\r][^\n]*)?\n      BEGIN(TRAILERS);
<CHUNK>[0-9a-f]+([; \t\r][^\n]*)?\n  return SIZE;
<TRAILERS>{EOL}                   { BEGIN(INITIAL); return END; }
<TRAILERS>{LINE}                  ;
<INITIAL,CHUNK>{EOL}              ;
