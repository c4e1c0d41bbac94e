//! The macro that turns the table of methods into structs, parsers and encoders.

/// The Rust type of a field, from the name of its parser and encoder.
macro_rules! field_type {
    (octet) => { u8 };
    (short) => { u16 };
    (long) => { u32 };
    (long_long) => { u64 };
    (short_str) => { &'a str };
    (short_bytes) => { &'a [u8] };
    (long_bytes) => { &'a [u8] };
    (table) => { Table<'a> };
}

/// Each item of a method is `name: kind`, a reserved `_: kind`, or `[flags, sharing, an_octet]`.
macro_rules! methods {
    ($(
        $name:ident $(<$lifetime:lifetime>)? = $class:literal $method:literal $label:literal {
            $($(_: $reserved:ident)? $($field:ident: $kind:ident)? $([$($flag:ident),+])?,)*
        }
    )*) => {
        $(
            #[doc = concat!("`", $label, "`")]
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name $(<$lifetime>)? {
                $($(pub $field: field_type!($kind),)? $($(pub $flag: bool,)+)?)*
            }

            impl $(<$lifetime>)? $name $(<$lifetime>)? {
                pub const ID: MethodId = MethodId { class: $class, method: $method };

                /// Appends a whole method frame.
                #[inline]
                pub fn encode(&self, channel: u16, out: &mut Vec<u8>) {
                    encode_frame(FrameKind::Method, channel, out, |out| {
                        put::long(out, $class << 16 | $method);
                        $(
                            $(put::$reserved(out, Default::default());)?
                            $(put::$kind(out, self.$field);)?
                            $(put::octet(out, pack_flags([$(self.$flag),+]));)?
                        )*
                    });
                }

                #[inline]
                fn parse_fields<'i $(: $lifetime)?>(input: &'i [u8]) -> Parsed<'i, Self> {
                    $(
                        $(let (input, _) = parse::$reserved(input)?;)?
                        $(let (input, $field) = parse::$kind(input)?;)?
                        $(let (input, [$($flag),+]) = parse_flags(input)?;)?
                    )*
                    Ok((input, Self { $($($field,)? $($($flag,)+)?)* }))
                }
            }

            impl<'a> From<$name $(<$lifetime>)?> for Method<'a> {
                #[inline]
                fn from(method: $name $(<$lifetime>)?) -> Self {
                    Self::$name(method)
                }
            }
        )*

        /// Any method.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $($name($name $(<$lifetime>)?),)*
        }

        impl<'a> Method<'a> {
            #[inline]
            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$name(_) => $name::ID,)*
                }
            }

            /// Appends a whole method frame.
            pub fn encode(&self, channel: u16, out: &mut Vec<u8>) {
                match self {
                    $(Self::$name(method) => method.encode(channel, out),)*
                }
            }

            #[inline(never)]
            fn parse_any(id: MethodId, fields: &'a [u8]) -> Result<Self, MethodError> {
                match id {
                    $($name::ID => complete(id, $name::parse_fields(fields)),)*
                    _ => Err(MethodError::Unknown(id)),
                }
            }
        }

        impl MethodId {
            /// The method's name, such as `basic.publish`, if there is such a method.
            pub fn name(self) -> Option<&'static str> {
                match self {
                    $($name::ID => Some($label),)*
                    _ => None,
                }
            }
        }

        /// Each method with the kinds of its items, from which the tests make frames.
        #[cfg(test)]
        const LAYOUTS: &[(MethodId, &[tests::Item])] = &[$(($name::ID, &[$(
            $(tests::Item::Reserved(stringify!($reserved)))?
            $(tests::Item::Field(stringify!($kind)))?
            $(tests::Item::Flags(&[$(stringify!($flag)),+]))?
        ),*])),*];
    };
}

pub(super) use {field_type, methods};
