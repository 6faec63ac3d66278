//! Settings that take one of a few named values.

/// One value of a setting.
pub struct Named<T> {
    pub value: T,
    /// Its name, and then any others that it goes by.
    pub names: &'static [&'static str],
    pub help: &'static str,
}

pub trait Choice: Copy + PartialEq + Send + Sync + 'static {
    const ALL: &'static [Named<Self>];

    fn name(self) -> &'static str {
        Self::ALL.iter().find(|named| named.value == self).map_or("", |named| named.names[0])
    }

    /// Case does not matter.
    fn named(name: &str) -> Option<Self> {
        let has_name = |named: &&Named<Self>| named.names.iter().any(|own| own.eq_ignore_ascii_case(name));
        Self::ALL.iter().find(has_name).map(|named| named.value)
    }
}

/// Declares an enum that is a [`Choice`], from a line for each value: `Variant("name", "alias") => implementation`.
/// The first is the default. With `-> Type`, the method `implementation` gives what stands after each arrow.
#[macro_export]
macro_rules! choices {
    ($(#[doc = $doc:literal])* pub enum $choice:ident { $(#[doc = $help:literal] $variant:ident($($name:literal),+),)+ }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $choice {
            $(#[doc = $help] $variant,)+
        }

        impl $crate::choice::Choice for $choice {
            const ALL: &'static [$crate::choice::Named<Self>] =
                &[$($crate::choice::Named { value: Self::$variant, names: &[$($name),+], help: $help.trim_ascii() },)+];
        }

        impl Default for $choice {
            fn default() -> Self {
                <Self as $crate::choice::Choice>::ALL[0].value
            }
        }
    };
    (
        $(#[doc = $doc:literal])* pub enum $choice:ident -> $implementation:ty {
            $(#[doc = $help:literal] $variant:ident($($name:literal),+) => $own:expr,)+
        }
    ) => {
        $crate::choices! { $(#[doc = $doc])* pub enum $choice { $(#[doc = $help] $variant($($name),+),)+ } }

        impl $choice {
            pub(crate) fn implementation(self) -> $implementation {
                match self {
                    $(Self::$variant => $own,)+
                }
            }
        }
    };
}
