/* FIX. A data field may hold the delimiter, so the field before it gives its length. */
%x DATA
SOH         \x01
LENGTH_TAG  90|93|95|212|348|350|352|354|356|358|360|362|364|445|618|621
%%
"10="[0-9]{3}{SOH}                    return CHECKSUM;
{LENGTH_TAG}"="[0-9]{1,7}{SOH}        { BEGIN(DATA); return LENGTH; }
[0-9]{1,7}"="[^\x01]*{SOH}            return FIELD;
<DATA>[0-9]{1,7}"="                   { BEGIN(INITIAL); return DATA; }
{SOH}                                 ;
