//! The macro that declares a message's fields and writes them, and the values that it takes.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Declares a message's fields and writes them, from one list.
///
/// It implements [`Message`](crate::Message), and gives the type a constant `FIELDS` for
/// [`Parser::FIELDS`](crate::Parser::FIELDS). Further methods of `Message` may follow the list.
///
/// | Kind | Its value |
/// |---|---|
/// | `text` | Bytes, a string, an IP address or `format_args!` |
/// | `password` | The same, which events leave out unless they are asked for it |
/// | `number`, `flag` | An unsigned integer, or a `bool` |
/// | `real` | An `f64` in an `Option`, for a measurement |
/// | `texts`, `numbers` | Something to iterate over, for a list. An empty one is left out |
/// | `written` | A closure that writes the field to its `&mut dyn Fields`, as a text or a list of texts |
/// | `group(PATTERN in ITEMS) { .. }` | Named fields. `ITEMS` is an `Option`, or an array of one |
/// | `list(PATTERN in ITEMS) { .. }` | A list with a group for each item |
/// | `section(PATTERN in ITEMS) { .. }` | A group that an event has beside its protocol's. It must come last |
/// | `with(PATTERN in ITEMS) { .. }` | Fields that are written in its place, without a group. Its name is not used |
///
/// A value in an `Option` is left out if there is none. Calls of [`Field`](crate::Field)'s methods may follow a kind,
/// and those of a group apply to all fields in it.
///
/// ```
/// struct Publish {
///     topic: Vec<u8>,
///     quality: u8,
///     login: Option<(String, String)>,
/// }
///
/// flowmill_core::fields! {
///     Publish as message {
///         topic: text = message.topic,
///         qos: number = message.quality,
///         login: group((user, password) in &message.login).to_server() {
///             user: text = user,
///             password: password = password,
///         },
///     }
/// }
/// ```
#[macro_export]
macro_rules! fields {
    // Takes each field through one of the three actions below.
    (@each $action:ident $context:tt $(
        $name:ident: $kind:ident $(($pattern:pat in $items:expr))? $(.$method:ident($($argument:expr),*))*
        $({$($inner:tt)*})? $(= $value:expr)?
    ),* $(,)?) => {$(
        $crate::fields!(
            @$action $context $name $kind [$(.$method($($argument),*))*] [$($pattern in $items)? $($value)?] [$($($inner)*)?]
        );
    )*};

    (@count ($len:ident) $name:ident $kind:ident $methods:tt $source:tt []) => { $len += 1 };
    (@count $context:tt $name:ident $kind:ident $methods:tt $source:tt [$($inner:tt)+]) => {
        $crate::fields!(@each count $context $($inner)+)
    };

    (@declare ($all:ident $len:ident [$($path:tt)*] [$($outer:tt)*]) $name:ident $kind:ident [$($own:tt)*] $source:tt []) => {
        $all[$len] = $crate::fields!(@field $kind concat!($($path)* stringify!($name))) $($outer)* $($own)*;
        $len += 1
    };
    (@declare ($all:ident $len:ident $path:tt [$($outer:tt)*]) $name:ident with [$($own:tt)*] $source:tt [$($inner:tt)+]) => {
        $crate::fields!(@each declare ($all $len $path [$($outer)* $($own)*]) $($inner)+)
    };
    (@declare $context:tt $name:ident list [$($own:tt)*] $source:tt $inner:tt) => {
        $crate::fields!(@declare $context $name group [.repeated() $($own)*] $source $inner)
    };
    (@declare ($all:ident $len:ident [$($path:tt)*] [$($outer:tt)*]) $name:ident $kind:ident [$($own:tt)*] $source:tt [$($inner:tt)+]) => {
        $crate::fields!(@each declare ($all $len [$($path)* stringify!($name), ".",] [$($outer)* $($own)*]) $($inner)+)
    };
    (@field password $path:expr) => { $crate::Field::text($path) };
    (@field real $path:expr) => { $crate::Field::number($path) };
    (@field texts $path:expr) => { $crate::Field::text($path).repeated() };
    (@field written $path:expr) => { $crate::Field::text($path).repeated() };
    (@field numbers $path:expr) => { $crate::Field::number($path).repeated() };
    (@field $kind:ident $path:expr) => { $crate::Field::$kind($path) };

    (@write ($out:ident $is_for_rules:ident) $name:ident $kind:ident [$($methods:tt)*] $source:tt $inner:tt) => {
        if $is_for_rules || const { $crate::Field::text("") $($methods)* .is_in_events } {
            $crate::fields!(@put $kind ($out $is_for_rules) stringify!($name), $source $inner);
        }
    };
    (@put text ($out:ident $rules:ident) $name:expr, [$value:expr] []) => {
        $crate::internal::TextValue::give(&$value, &mut |bytes| $out.bytes($name, bytes))
    };
    (@put password ($out:ident $rules:ident) $name:expr, [$value:expr] []) => {
        $crate::internal::TextValue::give(&$value, &mut |bytes| $out.password($name, bytes))
    };
    (@put number ($out:ident $rules:ident) $name:expr, [$value:expr] []) => {
        if let Some(number) = $crate::internal::NumberValue::number(&$value) {
            $out.number($name, number);
        }
    };
    (@put real ($out:ident $rules:ident) $name:expr, [$value:expr] []) => {
        if let Some(number) = $value {
            $out.real($name, number);
        }
    };
    (@put flag ($out:ident $rules:ident) $name:expr, [$value:expr] []) => {
        if let Some(flag) = Option::<bool>::from($value) {
            $out.flag($name, flag);
        }
    };
    (@put written ($out:ident $rules:ident) $name:expr, [$write:expr] []) => {{
        let write: &dyn Fn(&mut dyn $crate::Fields) = &$write;
        write($out)
    }};
    (@put texts $context:tt $name:expr, [$items:expr] []) => {
        $crate::fields!(@sequence $context $name, item, $items, $crate::fields!(@put text $context "item", [item] []))
    };
    (@put numbers $context:tt $name:expr, [$items:expr] []) => {
        $crate::fields!(@sequence $context $name, item, $items, $crate::fields!(@put number $context "item", [item] []))
    };
    (@put list $context:tt $name:expr, [$pattern:pat in $items:expr] $inner:tt) => {
        $crate::fields!(@sequence $context $name, item, $items, $crate::fields!(@put group $context "item", [$pattern in [item]] $inner))
    };
    (@put group ($out:ident $rules:ident) $name:expr, [$pattern:pat in $items:expr] [$($inner:tt)+]) => {
        if let Some($pattern) = IntoIterator::into_iter($items).next() {
            $out.open_group($name);
            $crate::fields!(@each write ($out $rules) $($inner)+);
            $out.close();
        }
    };
    (@put section ($out:ident $rules:ident) $name:expr, [$pattern:pat in $items:expr] [$($inner:tt)+]) => {
        if let Some($pattern) = IntoIterator::into_iter($items).next() {
            $out.open_section($name);
            $crate::fields!(@each write ($out $rules) $($inner)+);
            $out.close();
        }
    };
    (@put with $context:tt $name:expr, [$pattern:pat in $items:expr] [$($inner:tt)+]) => {
        if let Some($pattern) = IntoIterator::into_iter($items).next() {
            $crate::fields!(@each write $context $($inner)+);
        }
    };
    (@sequence ($out:ident $rules:ident) $name:expr, $item:ident, $items:expr, $put:expr) => {{
        let mut items = IntoIterator::into_iter($items).peekable();
        if items.peek().is_some() {
            $out.open_list($name);
            for $item in items {
                $put;
            }
            $out.close();
        }
    }};

    ($type:ty as $message:ident { $($fields:tt)* } $($method:item)*) => {
        impl $type {
            /// The fields of this message.
            #[allow(unused_assignments)]
            pub const FIELDS: &'static [$crate::Field] = &{
                const LEN: usize = {
                    let mut len: usize = 0;
                    $crate::fields!(@each count (len) $($fields)*);
                    len
                };
                let mut all = [$crate::Field::text(""); LEN];
                let mut len: usize = 0;
                $crate::fields!(@each declare (all len [] []) $($fields)*);
                all
            };

            fn write_fields(&self, out: &mut dyn $crate::Fields, is_for_rules: bool) {
                let $message = self;
                $crate::fields!(@each write (out is_for_rules) $($fields)*);
            }
        }

        impl $crate::Message for $type {
            fn fields(&self, out: &mut dyn $crate::Fields) {
                self.write_fields(out, false);
            }

            fn buffers(&self, _: $crate::Direction, out: &mut $crate::Buffers<'_>) {
                self.write_fields(out, true);
            }

            $($method)*
        }
    };
}

/// What a text field may be given.
pub trait TextValue {
    /// Calls `take` with its bytes, unless it has no value.
    fn give(&self, take: &mut dyn FnMut(&[u8]));
}

macro_rules! text_of_bytes {
    ($($type:ty),*) => {$(
        impl TextValue for $type {
            #[inline]
            fn give(&self, take: &mut dyn FnMut(&[u8])) {
                take(self.as_ref());
            }
        }
    )*};
}
text_of_bytes!([u8], str, Vec<u8>, String, Box<[u8]>, Cow<'_, [u8]>);

macro_rules! text_of_display {
    ($($type:ty),*) => {$(
        impl TextValue for $type {
            fn give(&self, take: &mut dyn FnMut(&[u8])) {
                take(self.to_string().as_bytes());
            }
        }
    )*};
}
text_of_display!(fmt::Arguments<'_>, Cow<'_, str>, IpAddr, Ipv4Addr, Ipv6Addr);

impl<const N: usize> TextValue for [u8; N] {
    fn give(&self, take: &mut dyn FnMut(&[u8])) {
        take(self);
    }
}

impl<T: TextValue + ?Sized> TextValue for &T {
    #[inline]
    fn give(&self, take: &mut dyn FnMut(&[u8])) {
        (**self).give(take);
    }
}

impl<T: TextValue> TextValue for Option<T> {
    #[inline]
    fn give(&self, take: &mut dyn FnMut(&[u8])) {
        if let Some(text) = self {
            text.give(take);
        }
    }
}

/// What a numeric field may be given.
pub trait NumberValue {
    /// The number, unless it has no value.
    fn number(&self) -> Option<u64>;
}

macro_rules! number_of_integer {
    ($($type:ty),*) => {$(
        impl NumberValue for $type {
            #[inline]
            fn number(&self) -> Option<u64> {
                Some(*self as u64)
            }
        }
    )*};
}
number_of_integer!(bool, u8, u16, u32, u64, usize);

impl<T: NumberValue> NumberValue for &T {
    #[inline]
    fn number(&self) -> Option<u64> {
        (**self).number()
    }
}

impl<T: NumberValue> NumberValue for Option<T> {
    #[inline]
    fn number(&self) -> Option<u64> {
        self.as_ref()?.number()
    }
}
